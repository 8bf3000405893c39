module hook

go 1.22

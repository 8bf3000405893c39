// A Boathook hook server. It needs only the standard library.
package main

import (
	"cmp"
	"encoding/json"
	"log"
	"net"
	"net/http"
	"os"
)

type object = map[string]any

type syncRequest struct {
	Parent struct {
		Metadata struct{ Name string }
		Spec     struct{ Text string }
	}
	Children map[string]map[string]object
}

// sync returns every child that should exist, and the parent's status.
func sync(request syncRequest) object {
	configMap := object{
		"apiVersion": "v1",
		"kind":       "ConfigMap",
		"metadata":   object{"name": request.Parent.Metadata.Name},
		"data":       object{"text": request.Parent.Spec.Text},
	}
	return object{
		"children": []object{configMap},
		"status":   object{"configMaps": len(request.Children["ConfigMap.v1"])},
	}
}

// serve decodes a request for hook and encodes its reply.
func serve[Request any](hook func(Request) object) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			// Any code but 200 leaves the children alone, and puts this text into an Event.
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		if err := json.NewEncoder(w).Encode(hook(request)); err != nil {
			log.Print(err)
		}
	}
}

func main() {
	http.Handle("POST /sync", serve(sync))
	address := net.JoinHostPort(os.Getenv("HOST"), cmp.Or(os.Getenv("PORT"), "8080"))
	log.Fatal(http.ListenAndServe(address, nil))
}

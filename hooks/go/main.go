// A Boathook hook server. It needs only the standard library.
package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"runtime/debug"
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
		defer func() {
			if cause := recover(); cause != nil {
				log.Printf("%v\n%s", cause, debug.Stack())
				fail(w, http.StatusInternalServerError, cause)
			}
		}()
		var request Request
		if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
			fail(w, http.StatusBadRequest, err)
			return
		}
		reply(w, http.StatusOK, "application/json", hook(request))
	}
}

// fail answers with an error, which leaves the children alone. The detail is published, so keep secrets out of it.
func fail(w http.ResponseWriter, code int, cause any) {
	reply(w, code, "application/problem+json", object{"detail": fmt.Sprint(cause)})
}

func reply(w http.ResponseWriter, code int, contentType string, body object) {
	w.Header().Set("Content-Type", contentType)
	w.WriteHeader(code)
	if err := json.NewEncoder(w).Encode(body); err != nil {
		log.Print(err)
	}
}

func main() {
	http.Handle("POST /sync", serve(sync))
	address := net.JoinHostPort(os.Getenv("HOST"), cmp.Or(os.Getenv("PORT"), "8080"))
	log.Fatal(http.ListenAndServe(address, nil))
}

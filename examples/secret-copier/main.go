// Copies a Secret into every namespace that a selector matches.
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

type secret struct {
	Type string
	Data map[string]string
}

type hookRequest struct {
	Parent struct {
		Spec struct {
			Source            struct{ Namespace, Name string }
			NamespaceSelector object
		}
	}
	Children struct {
		Secrets map[string]secret `json:"Secret.v1"`
	}
	Related struct {
		Secrets    map[string]secret                                  `json:"Secret.v1"`
		Namespaces map[string]struct{ Status struct{ Phase string } } `json:"Namespace.v1"`
	}
}

// customize asks for the source and the target namespaces. A change in either causes a sync.
func customize(request hookRequest) object {
	spec := request.Parent.Spec
	return object{"relatedResources": []object{
		{"apiVersion": "v1", "resource": "secrets", "namespace": spec.Source.Namespace, "names": []string{spec.Source.Name}},
		{"apiVersion": "v1", "resource": "namespaces", "labelSelector": spec.NamespaceSelector},
	}}
}

func sync(request hookRequest) object {
	source := request.Parent.Spec.Source
	original, found := request.Related.Secrets[source.Namespace+"/"+source.Name]
	copies := []object{}
	for namespace, state := range request.Related.Namespaces {
		content, ok := original, found
		if !found {
			// Workloads depend on the copies, so these outlast their source.
			content, ok = request.Children.Secrets[namespace+"/"+source.Name]
		}
		if ok && namespace != source.Namespace && state.Status.Phase == "Active" {
			copies = append(copies, object{
				"apiVersion": "v1",
				"kind":       "Secret",
				"metadata":   object{"namespace": namespace, "name": source.Name},
				"type":       content.Type,
				"data":       content.Data,
			})
		}
	}
	return object{"children": copies, "status": object{"sourceFound": found, "copies": len(request.Children.Secrets)}}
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
	http.Handle("POST /customize", serve(customize))
	http.Handle("POST /sync", serve(sync))
	address := net.JoinHostPort(os.Getenv("HOST"), cmp.Or(os.Getenv("PORT"), "8080"))
	log.Fatal(http.ListenAndServe(address, nil))
}

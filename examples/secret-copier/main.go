// Copies a Secret into every namespace that a selector matches.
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
	http.Handle("POST /customize", serve(customize))
	http.Handle("POST /sync", serve(sync))
	address := net.JoinHostPort(os.Getenv("HOST"), cmp.Or(os.Getenv("PORT"), "8080"))
	log.Fatal(http.ListenAndServe(address, nil))
}

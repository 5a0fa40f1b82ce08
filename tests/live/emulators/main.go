// Serves Google's Pub/Sub test server, franz-go's schema registry for tests, or fake-gcs-server with one bucket, on
// loopback: emulators pubsub|registry|gcs PORT.
package main

import (
	"log"
	"net/http"
	"os"
	"strconv"

	"cloud.google.com/go/pubsub/v2/pstest"
	"github.com/fsouza/fake-gcs-server/fakestorage"
	"github.com/twmb/franz-go/pkg/sr/srfake"
)

func main() {
	address := "127.0.0.1:" + os.Args[2]
	if os.Args[1] == "pubsub" {
		pstest.NewServerWithAddress(address)
		select {}
	}
	if os.Args[1] == "registry" {
		login := srfake.WithAuth("Basic YW5uOmh1c2g=") // ann:hush
		log.Fatal(http.ListenAndServe(address, srfake.NewRegistry(login).Handler()))
	}
	port, _ := strconv.Atoi(os.Args[2])
	options := fakestorage.Options{Scheme: "http", Host: "127.0.0.1", Port: uint16(port), PublicHost: address}
	options.ExternalURL = "http://" + address
	server, err := fakestorage.NewServerWithOptions(options)
	if err != nil {
		log.Fatal(err)
	}
	server.CreateBucketWithOpts(fakestorage.CreateBucketOpts{Name: "bucket"})
	select {}
}

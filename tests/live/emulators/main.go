// Serves Google's Pub/Sub test server, or fake-gcs-server with one bucket, on loopback: emulators pubsub|gcs PORT.
package main

import (
	"log"
	"os"
	"strconv"

	"cloud.google.com/go/pubsub/v2/pstest"
	"github.com/fsouza/fake-gcs-server/fakestorage"
)

func main() {
	address := "127.0.0.1:" + os.Args[2]
	if os.Args[1] == "pubsub" {
		pstest.NewServerWithAddress(address)
		select {}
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

// franz-go and sarama, behind the commands that harness/round_trip.py describes.
// The first argument names the library.
package main

import (
	"encoding/json"
	"log"
	"os"
	"strconv"
	"strings"
)

type header struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

type record struct {
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       *string  `json:"key"`
	Value     *string  `json:"value"`
	Headers   []header `json:"headers"`
}

type library interface {
	produce(brokers []string, topic, codec string, records []record)
	consume(brokers []string, topic, group string, count int)
}

func main() {
	client := map[string]library{"franz-go": franz{}, "sarama": saramaClient{}}[os.Args[1]]
	brokers, topic := strings.Split(os.Args[3], ","), os.Args[4]
	if os.Args[2] == "produce" {
		var records []record
		check(json.NewDecoder(os.Stdin).Decode(&records))
		client.produce(brokers, topic, os.Args[5], records)
	} else {
		client.consume(brokers, topic, os.Args[5], must(strconv.Atoi(os.Args[6])))
	}
}

func show(it record) {
	check(json.NewEncoder(os.Stdout).Encode(it))
}

func toBytes(text *string) []byte {
	if text == nil {
		return nil
	}
	return []byte(*text)
}

func toText(bytes []byte) *string {
	if bytes == nil {
		return nil
	}
	text := string(bytes)
	return &text
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

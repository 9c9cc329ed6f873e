// Usage: producer QUEUE OPERATION_ID PAYLOAD
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"os"
	"time"

	"example/client"
	"example/leasebus"
)

func main() {
	queue, operationID, payload := os.Args[1], os.Args[2], os.Args[3]

	envelope := leasebus.Envelope{Name: "shop.order.charge", OperationId: operationID, Payload: json.RawMessage(payload)}
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()

	var sent *leasebus.Sent
	send := client.New().MessagesAPI.Send(ctx, queue).Envelope(envelope)
	err := client.Repeat(ctx, func() (response *http.Response, err error) {
		sent, response, err = send.Execute()
		return
	})

	switch problem, refused := client.Problem(err); {
	case refused:
		log.Fatalf("%s: %s", problem.Code, problem.Detail)
	case err != nil:
		log.Fatal(err)
	case sent.Duplicate:
		fmt.Println("duplicate", sent.OperationId)
	default:
		fmt.Println("sent", sent.OperationId)
	}
}

// Waits for a result that nobody sends. The runtime reports no deadlock while a ticker is running.
package main

import "time"

func main() {
	go func() {
		for range time.Tick(time.Second) {
		}
	}()
	<-make(chan int)
}

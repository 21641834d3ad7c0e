// Resizes a PNG file with x/image/draw, and prints each size with the SHA-256 of the RGB bytes.
package main

import (
	"crypto/sha256"
	"fmt"
	"image"
	"image/png"
	"log"
	"os"

	"golang.org/x/image/draw"
)

func main() {
	source, err := png.Decode(os.Stdin)
	if err != nil {
		log.Fatal(err)
	}
	for _, size := range []image.Point{{1, 1}, {7, 5}, {28, 28}, {31, 140}, {252, 9}, {308, 168}, {1232, 1652}} {
		resized := image.NewRGBA(image.Rectangle{Max: size})
		draw.BiLinear.Scale(resized, resized.Rect, source, source.Bounds(), draw.Over, nil)
		hash := sha256.New()
		for at := 0; at < len(resized.Pix); at += 4 {
			hash.Write(resized.Pix[at : at+3])
		}
		fmt.Printf("%dx%d %x\n", size.X, size.Y, hash.Sum(nil))
	}
}

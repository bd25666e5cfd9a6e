// Package recipes has short answers to common needs, each an Example in a file of its
// own that can be pasted whole.
package recipes

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"net/http"
	"slices"
	"strings"
	"time"
)

type model struct {
	name                                string
	requests, inputTokens, outputTokens int64 // a minute
	inputPrice, outputPrice             int64 // of a token
}

// The limits are low and the prices high, so that a few calls reach them.
var models = []model{
	{name: "small", requests: 60, inputTokens: 1_000, outputTokens: 2_000, inputPrice: cent / 10, outputPrice: cent},
	{name: "large", requests: 5, inputTokens: 20, outputTokens: 150, inputPrice: cent / 2, outputPrice: 5 * cent},
}

// A query is a request to a model. Each word of its prompt is a token.
type query struct {
	model                  model
	inputTokens, maxTokens int64
}

func parseQuery(r *http.Request) (query, error) {
	var body struct {
		Model, Prompt string
		MaxTokens     int64 `json:"max_tokens"`
	}
	if err := json.NewDecoder(r.Body).Decode(&body); err != nil {
		return query{}, errors.New("send a JSON object with model, prompt and max_tokens")
	}
	i := slices.IndexFunc(models, func(m model) bool { return m.name == body.Model })
	switch {
	case i < 0:
		return query{}, fmt.Errorf("there is no model %.40q", body.Model)
	case body.MaxTokens < 1 || body.MaxTokens > 1_000:
		return query{}, errors.New("max_tokens must be from 1 to 1000")
	}
	return query{models[i], int64(len(strings.Fields(body.Prompt))), body.MaxTokens}, nil
}

func (q query) price(outputTokens int64) int64 {
	return q.inputTokens*q.model.inputPrice + outputTokens*q.model.outputPrice
}

// A backend yields up to maxTokens tokens, and stops when ctx ends.
type backend func(ctx context.Context, maxTokens int64) iter.Seq[string]

// standIn is the backend in place of a real model. It writes 50 tokens a second.
func standIn(ctx context.Context, maxTokens int64) iter.Seq[string] {
	words := strings.Fields("every token that reaches you is paid for and no other")
	return func(yield func(string) bool) {
		for i := range int(maxTokens) {
			if time.Sleep(20 * time.Millisecond); ctx.Err() != nil || !yield(words[i%len(words)]) {
				return
			}
		}
	}
}

//go:build race

package planlimit_test

const raceDetector = true

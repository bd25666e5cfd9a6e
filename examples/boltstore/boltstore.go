// Package boltstore keeps planlimit's usage in a bbolt file. It shows how to write a
// store: package recordstore does the counting, and this only loads, saves and lists.
package boltstore

import (
	"context"
	"encoding/binary"
	"fmt"
	"strings"

	"go.etcd.io/bbolt"

	"github.com/planlimit/planlimit/recordstore"
)

var bucketName = []byte("planlimit")

// New returns a store in db. Close it before db.
func New(db *bbolt.DB) (*recordstore.Store, error) {
	err := db.Update(func(tx *bbolt.Tx) error {
		_, err := tx.CreateBucketIfNotExists(bucketName)
		return err
	})
	if err != nil {
		return nil, err
	}
	return recordstore.New(file{db}, recordstore.Options{}), nil
}

// A file is a [recordstore.DB].
type file struct{ db *bbolt.DB }

func (f file) Swap(_ context.Context, b *recordstore.Batch) error {
	return f.db.Update(func(tx *bbolt.Tx) error { return b.Apply(bucket{tx.Bucket(bucketName)}) })
}

func (f file) List(_ context.Context, p recordstore.Page) (records []recordstore.Record, err error) {
	err = f.db.View(func(tx *bbolt.Tx) error {
		cursor := tx.Bucket(bucketName).Cursor()
		for k, v := cursor.Seek(encodeKey(p.From)); k != nil && len(records) < p.Size; k, v = cursor.Next() {
			r, err := decode(k, v)
			if err != nil {
				return err
			}
			records = append(records, r)
		}
		return nil
	})
	return records, err
}

// A bucket is a [recordstore.Tx].
type bucket struct{ *bbolt.Bucket }

func (b bucket) Load(keys []recordstore.Key) ([]string, error) {
	values := make([]string, len(keys))
	for i, key := range keys {
		k := encodeKey(key)
		if v := b.Get(k); v != nil {
			r, err := decode(k, v)
			if err != nil {
				return nil, err
			}
			values[i] = r.Value
		}
	}
	return values, nil
}

func (b bucket) Save(records []recordstore.Record) (err error) {
	for _, r := range records {
		if r.Value == "" {
			err = b.Delete(encodeKey(r.Key))
		} else {
			err = b.Put(encodeKey(r.Key), append(binary.BigEndian.AppendUint64(nil, uint64(r.Expires)), r.Value...))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// encodeKey keeps the order of keys, since no field has a zero byte.
func encodeKey(k recordstore.Key) []byte {
	return []byte(k.Limiter + "\x00" + k.Account + "\x00" + k.Part)
}

func decode(k, v []byte) (recordstore.Record, error) {
	fields := strings.Split(string(k), "\x00")
	if len(fields) != 3 || len(v) <= 8 {
		return recordstore.Record{}, fmt.Errorf("boltstore: %q is not a record", k)
	}
	key := recordstore.Key{Limiter: fields[0], Account: fields[1], Part: fields[2]}
	return recordstore.Record{Key: key, Value: string(v[8:]), Expires: int64(binary.BigEndian.Uint64(v))}, nil
}

package wire

import (
	"bytes"
	"encoding/gob"
	"reflect"
	"testing"
)

func TestAMessageSurvivesGob(t *testing.T) {
	for _, meta := range []*Metadata{
		nil,
		{hop: "hop", hopID: "id"},
		{
			hop: "\xff", hopID: "earlier", hookHeaders: []string{"a", "b"}, claimedUser: "user", resent: true, failOnNack: true,
			headers: map[string]any{headerAttempts: int64(2), headerSetAside: map[string]any{"CC": []any{"copy", nil}}},
		},
	} {
		sent, got := Message{ID: "id", Body: []byte("body"), Metadata: meta}, Message{}
		var stream bytes.Buffer
		if err := gob.NewEncoder(&stream).Encode(sent); err != nil {
			t.Fatal(err)
		}
		if err := gob.NewDecoder(&stream).Decode(&got); err != nil || !reflect.DeepEqual(got, sent) {
			t.Errorf("%+v became %+v, %v", meta, got.Metadata, err)
		}
	}
}

func TestGobDecodeRefusesCutMetadata(t *testing.T) {
	data, err := (&Metadata{hop: "hop"}).GobEncode()
	if err != nil {
		t.Fatal(err)
	}
	for size := range data {
		if new(Metadata).GobDecode(data[:size]) == nil {
			t.Errorf("%d of %d bytes were accepted", size, len(data))
		}
	}
}

package redisurl

import "testing"

func TestAddressWithoutHostIsRefused(t *testing.T) {
	for _, address := range []string{"redis://", "redis://:1", "redis:///0", "redis://?master_name=main"} {
		if client, err := parse(address); err == nil {
			t.Errorf("%q gave %v", address, client)
		}
	}
}

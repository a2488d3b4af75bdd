package cluster

import (
	"strconv"
	"strings"
	"sync"
)

const slotCount = 16384

// hashTag returns the part of key that Redis Cluster hashes, and whether braces chose it.
func hashTag(key string) (string, bool) {
	_, rest, _ := strings.Cut(key, "{")
	if tag, _, closed := strings.Cut(rest, "}"); closed && tag != "" {
		return tag, true
	}
	return key, false
}

// slotOf returns key's hash slot: its CRC-16/XMODEM, which go-redis does not export.
func slotOf(key string) uint16 {
	tag, _ := hashTag(key)
	var crc uint16
	for i := range len(tag) {
		x := crc>>8 ^ uint16(tag[i])
		x ^= x >> 4
		crc = crc<<8 ^ x<<12 ^ x<<5 ^ x
	}
	return crc % slotCount
}

// slotTag returns the least decimal number that hashes to slot. With it as
// their tag, side keys share a lock's slot whatever braces its name has.
func slotTag(slot uint16) string { return slotTags()[slot] }

var slotTags = sync.OnceValue(func() *[slotCount]string {
	var tags [slotCount]string
	for n, found := 0, 0; found < slotCount; n++ {
		tag := strconv.Itoa(n)
		if slot := slotOf(tag); tags[slot] == "" {
			tags[slot] = tag
			found++
		}
	}
	return &tags
})

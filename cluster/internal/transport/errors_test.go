package transport

import "testing"

type serverError string

func (e serverError) Error() string { return string(e) }
func (serverError) RedisError()     {}

func TestCodesAreFoundInAScriptsErrorAsEachVersionWrapsIt(t *testing.T) {
	const redis6 = "ERR Error running script (call to f_e0b96e20): @user_script:1: "
	for text, code := range map[serverError]string{
		"WRONGTYPE Operation against a key holding the wrong kind of value script: e0b96e20, on @user_script:1.": "WRONGTYPE",
		redis6 + "WRONGTYPE Operation against a key holding the wrong kind of value":                             "WRONGTYPE",
		redis6 + "@user_script: 1: -OOM command not allowed when used memory > 'maxmemory'.":                     "OOM",
	} {
		if !Says(text, code) || Says(text, "READONLY") {
			t.Errorf("%q should say %s and nothing else", text, code)
		}
		if refused := Refused(Classify(text)); refused != (code == "WRONGTYPE") {
			t.Errorf("%q: refused is %v", text, refused)
		}
	}
}

package kernels

import (
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

// machine runs the PTX as NVIDIA's PTX ISA describes each instruction in it. Floats are kept as their bits.
type machine struct {
	t *testing.T
	// memory is by address.
	memory map[uint64]uint64
	// idleReads has the address of each load whose result is not used.
	idleReads []uint64
}

const blocks, threads = 3, 32

func (m *machine) launch(entry string, arguments ...uint64) {
	found := regexp.MustCompile(`(?s)\.entry ` + entry + `\((.*?)\)\n\{(.*?)\n\}`).FindStringSubmatch(PTX)
	var program [][]string
	for line := range strings.Lines(found[2]) {
		if words := strings.FieldsFunc(line, func(r rune) bool { return strings.ContainsRune(" \t\n,;[]", r) }); len(words) > 0 && words[0] != "//" && words[0] != ".reg" {
			program = append(program, words)
		}
	}
	for i := range uint64(blocks * threads) {
		registers := map[string]uint64{"%tid.x": i % threads, "%ctaid.x": i / threads, "%ntid.x": threads, "%nctaid.x": blocks}
		for n, parameter := range strings.Split(found[1], ",") {
			registers[strings.Fields(parameter)[2]] = arguments[n]
		}
		m.run(program, registers)
	}
}

func (m *machine) run(program [][]string, registers map[string]uint64) {
	for at := 0; ; at++ {
		words := program[at]
		if guard, guarded := strings.CutPrefix(words[0], "@"); guarded && registers[guard] == 0 {
			continue
		} else if guarded {
			words = words[1:]
		}
		switch op := words[0]; {
		case op == "ret":
			return
		case op == "ld.volatile.global.v4.u32":
			m.idleReads = append(m.idleReads, registers[words[len(words)-1]])
		case op == "bra":
			at = slices.IndexFunc(program, func(line []string) bool { return line[0] == words[1]+":" })
		case !strings.HasSuffix(op, ":"):
			m.execute(op, words[1], m.operands(words[2:], registers), registers)
		}
	}
}

func (m *machine) operands(words []string, registers map[string]uint64) (values [3]uint64) {
	for i, word := range words {
		value, isRegister := registers[word]
		number, err := strconv.ParseFloat(word, 32)
		switch {
		case isRegister:
			values[i] = value
		case err != nil:
			m.t.Fatalf("%s is read before it is written", word)
		case strings.Contains(word, "."):
			values[i] = uint64(math.Float32bits(float32(number)))
		default:
			values[i] = uint64(number)
		}
	}
	return values
}

func (m *machine) execute(op, target string, in [3]uint64, registers map[string]uint64) {
	a, b, c := in[0], in[1], in[2]
	float := func(bits uint64) float64 { return float64(math.Float32frombits(uint32(bits))) }
	nearest := func(exact float64) uint64 { return uint64(math.Float32bits(float32(exact))) }
	fused := math.FMA(float(a), float(b), float(c))
	down := nearest(fused)
	if float(down) > fused {
		down = uint64(math.Float32bits(math.Nextafter32(float32(fused), float32(math.Inf(-1)))))
	}
	truth := map[bool]uint64{true: 1}
	result, known := map[string]uint64{
		"ld.param.u32": uint64(uint32(a)), "ld.param.u64": a, "cvta.to.global.u64": a, "mov.u32": a, "ld.global.u32": m.memory[a],
		"mad.lo.u32": uint64(uint32(a*b + c)), "mad.wide.u32": a*b + c, "mul.lo.u32": uint64(uint32(a * b)),
		"add.u32": uint64(uint32(a + b)), "sub.u32": uint64(uint32(a - b)), "and.b32": a & b, "setp.ge.u32": truth[a >= b], "setp.ne.u32": truth[a != b],
		"cvt.rn.f32.u32": nearest(float64(a)), "cvt.rzi.u32.f32": uint64(float(a)), "fma.rn.f32": nearest(fused), "fma.rm.f32": down, "sub.rn.f32": nearest(float(a) - float(b)),
	}[op]
	switch {
	case known:
		registers[target] = result
	case op == "st.global.u32":
		m.memory[registers[target]] = a
	case op == "red.global.add.u64":
		m.memory[registers[target]] += a
	default:
		m.t.Fatalf("unknown instruction %s", op)
	}
}

const words, errors = 1 << 40, 8

func (m *machine) wrongWords(count uint64, p Pattern) uint64 {
	m.memory[errors] = 0
	m.launch("verify", words, count, uint64(p.Seed), uint64(p.Step), uint64(p.Mask), errors)
	return m.memory[errors]
}

func TestVerifyFindsExactlyTheWordsThatDifferFromAFill(t *testing.T) {
	const count = 250
	for _, pattern := range MemoryPatterns(7) {
		m := &machine{t: t, memory: map[uint64]uint64{}}
		if m.launch("fill", words, count, uint64(pattern.Seed), uint64(pattern.Step)); len(m.memory) != count || m.wrongWords(count, pattern) != 0 {
			t.Fatalf("%x: %d words are filled, and %d are wrong", pattern, len(m.memory)-1, m.memory[errors])
		}
		m.memory[words] ^= 1 << 31
		m.memory[words+4*(count-1)] ^= 1
		if got := m.wrongWords(count, pattern); got != 2 {
			t.Errorf("%x: %d wrong words, want 2", pattern, got)
		}
	}
}

func TestEveryBitIsTriedBothWaysByTheAddressPatterns(t *testing.T) {
	patterns := MemoryPatterns(7)
	for i := range uint32(100) {
		if a, b := patterns[4], patterns[5]; a.Seed+a.Step*i != ^(b.Seed + b.Step*i) {
			t.Fatalf("word %d is not inverted", i)
		}
	}
}

func TestBurnGivesTheKnownResults(t *testing.T) {
	for rounds, laps := range map[uint32]uint32{1: 1, 2: 2, 171: 3} { // the last takes the threads through more values than there are
		m := &machine{t: t, memory: map[uint64]uint64{}}
		m.launch("burn", words, uint64(rounds/laps), uint64(laps), 2*words, 1)
		if wrong, early := m.wrongWords(blocks*threads, BurnResult(rounds)), m.wrongWords(blocks*threads, BurnResult(rounds+1)); wrong != 0 || early == 0 {
			t.Errorf("after %d rounds, %d results are wrong, and %d differ from those of one more", rounds, wrong, early)
		}
	}
}

func TestBurnReadsAllOfItsMemoryAndNoMore(t *testing.T) {
	const memory, vectors, laps = 2 * words, 128, 3
	m := &machine{t: t, memory: map[uint64]uint64{}}
	m.launch("burn", words, 1, laps, memory, vectors)
	read := slices.Compact(slices.Sorted(slices.Values(m.idleReads)))
	if len(m.idleReads) != blocks*threads*laps || len(read) != vectors || read[0] != memory || read[len(read)-1] != memory+(vectors-1)*BytesPerLap {
		t.Errorf("%d reads are of these addresses: %x", len(m.idleReads), read)
	}
}

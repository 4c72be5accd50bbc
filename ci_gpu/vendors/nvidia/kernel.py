"""The probe's kernel. It is written by hand for the oldest target, since a new compiler's PTX needs a new driver."""

STEP = 0x9E3779B1  # It is odd, so no two words of a block are the same.
ENTRY = "pattern"

# Thread i writes (i * STEP + seed) ^ flip to word i. Given a counter, it compares instead, and counts a mismatch.
PTX = f"""\
.version 6.0
.target sm_30
.address_size 64

.visible .entry {ENTRY}(
    .param .u64 p_base, .param .u32 p_words, .param .u32 p_seed, .param .u32 p_flip, .param .u64 p_counter
)
{{
    .reg .pred %outside, %compares, %differs;
    .reg .b32 %words, %seed, %flip, %block, %threads, %thread, %index, %value, %found;
    .reg .b64 %base, %counter, %offset, %address;

    ld.param.u64 %base, [p_base];
    ld.param.u32 %words, [p_words];
    ld.param.u32 %seed, [p_seed];
    ld.param.u32 %flip, [p_flip];
    ld.param.u64 %counter, [p_counter];

    mov.u32 %block, %ctaid.x;
    mov.u32 %threads, %ntid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %index, %block, %threads, %thread;
    setp.ge.u32 %outside, %index, %words;
    @%outside bra DONE;

    mad.lo.u32 %value, %index, {STEP:#x}, %seed;
    xor.b32 %value, %value, %flip;
    cvta.to.global.u64 %base, %base;
    mul.wide.u32 %offset, %index, 4;
    add.u64 %address, %base, %offset;
    setp.ne.u64 %compares, %counter, 0;
    @%compares bra COMPARE;
    st.global.u32 [%address], %value;
    bra DONE;

COMPARE:
    ld.global.u32 %found, [%address];
    setp.ne.u32 %differs, %found, %value;
    cvta.to.global.u64 %counter, %counter;
    @%differs red.global.add.u32 [%counter], 1;

DONE:
    ret;
}}
"""

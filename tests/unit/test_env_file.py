from hypothesis import given, settings
from hypothesis import strategies as st

from ci_gpu.runner import env_file

pieces = st.sampled_from(["K=", "L=", "XK=", "a", "=", " ", "\n", "\r\n", "\r", "\udcff"])


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.sampled_from(["", "\ufeff"]), st.lists(pieces, max_size=12).map("".join))
def test_two_edits_take_effect_and_can_be_undone(mark, body):
    first, undo_k = env_file.put(mark + body, "K", "/k.sh")
    second, undo_l = env_file.put(first, "L", "/l.sh")
    assert (env_file.value(second, "K"), env_file.value(second, "L")) == ("/k.sh", "/l.sh")
    assert env_file.take_out(env_file.take_out(second, "L", "/l.sh", undo_l), "K", "/k.sh", undo_k) == mark + body

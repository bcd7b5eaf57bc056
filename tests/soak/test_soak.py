from tests.soak.soak import soak


async def test_a_server_that_is_killed_under_load_keeps_its_promises(tmp_path):
    counts = await soak(tmp_path, kills=8, seed=1)
    assert counts["restarts"] and counts["completed turns"] and counts["effects"]

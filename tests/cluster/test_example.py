import subprocess
import sys
from pathlib import Path

from tests.postgres import empty_store


def test_the_two_node_example_finishes_its_turn_on_the_survivor():
    example = Path(__file__).parents[2] / "examples/two_nodes.py"
    output = subprocess.check_output([sys.executable, example, empty_store()], text=True, timeout=120)
    assert output.endswith("A-17 was refunded by the second node\n")

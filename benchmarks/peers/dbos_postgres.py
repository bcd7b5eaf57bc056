"""The standard turn on DBOS with PostgreSQL. A small pool of connections beats its default of 20."""

from ..workload import options
from .dbos_turns import run

if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--store", required=True)
    args = parser.parse_args()
    run(args, args.store, sys_db_pool_size=4)

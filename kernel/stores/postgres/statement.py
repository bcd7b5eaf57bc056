"""How statements are shaped.

A statement takes a JSON argument, and one of bytes that the first points into. Each row that it returns is a
JSON array, which starts with the number of the request that the row answers, and perhaps a column of bytes.
Long bytes stay out of JSON because the server would scan them again at every level of nesting.
"""

from typing import NamedTuple


class Statement(NamedTuple):
    name: str
    sql: str
    alone: bool  # Whether it has a transaction to itself. If not, it takes an array of requests.

    @property
    def preparation(self) -> bytes:
        return f"PREPARE {self.name}(json, bytea) AS {self.sql}".encode()


def batched(name: str, arguments: str, columns: str, source: str, *, data: bool = False) -> Statement:
    """For each request `a`, the `columns` of each row `r` of `source`."""
    sql = f"""
    SELECT json_build_array(a.ordinality, {columns}){", r.data" if data else ""}
    FROM ROWS FROM (json_to_recordset($1) AS ({arguments})) WITH ORDINALITY a,
    LATERAL ({source} OFFSET 0) r"""
    return Statement(name, sql, alone=False)


def alone(name: str, arguments: str, sql: str) -> Statement:
    """`sql` continues a WITH clause whose first query, `a`, is the request."""
    return Statement(name, f"WITH a AS (SELECT * FROM json_to_record($1) AS ({arguments})){sql}", alone=True)

"""What a migration leaves in Redis."""

import pytest
import trio
from crawlkit_redis import tables

from crawlkit.model.rows import FORMAT
from crawlkit.model.schema import TABLE_NAMES, Table
from tests.store.format import redis_dumps
from tests.store.format.museum import redis_dump_of
from tests.store.format.test_stored_jobs import open_for_writing
from tests.support.redis_servers import DURABLE, Redis


@pytest.mark.parametrize("number", range(1, FORMAT))
def test_no_table_of_an_old_format_stays(number, tmp_path):
    own = [table.name for table in vars(tables).values() if isinstance(table, Table)]
    with Redis(tmp_path, *DURABLE) as redis:
        redis_dumps.restore(redis.url, redis_dump_of(number).read_bytes())
        trio.run(open_for_writing, redis.url)
        found = {key.rpartition(":")[2] for key in redis.ask("keys", "*:table:*").splitlines()}
    assert "seen" in found
    assert found <= {*TABLE_NAMES, *own}

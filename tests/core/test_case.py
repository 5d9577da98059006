import random
import uuid

from evalray import Case


def test_session_ids_are_distinct_uuids_whatever_a_task_seeds():
    state, ids = random.getstate(), set()
    for _ in range(200):
        random.seed(0)
        ids.add(Case(input="").session_id)
    random.setstate(state)

    assert len(ids) == 200
    assert {str(uuid.UUID(each, version=4)) for each in ids} == ids

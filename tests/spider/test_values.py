import datetime
import uuid
from decimal import Decimal

import msgspec
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from crawlkit.model.values import digest, digest_packed, pack, unpack

VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False)
    | st.text()
    | st.binary()
    | st.dates()
    | st.datetimes(timezones=st.sampled_from([None, datetime.UTC]))
    | st.decimals(allow_nan=False),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=12,
)


@given(VALUES)
@settings(derandomize=True, deadline=None, database=None, suppress_health_check=["too_slow"])
def test_values_come_back_as_they_went_in(value):
    back = unpack(pack(value))
    assert back == value and type(back) is type(value)


def test_odd_values():
    assert unpack(pack(["\ud83d", 2**80, (1,)])) == ["\ufffd", 2**80, [1]]
    assert digest({"a": 1, "b": {"c": 2, "d": 3}}) == digest({"b": {"d": 3, "c": 2}, "a": 1})
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="contains itself"):
        pack(loop)


@pytest.mark.parametrize("value", [{1}, uuid.UUID(int=1), {1.5: 1}, datetime.timedelta(1)])
def test_what_msgpack_could_hold_only_by_changing_it_is_refused(value):
    with pytest.raises(TypeError, match=r"item\['a'\]\[0\]"):
        pack({"a": [value]}, "item")


def test_digests_are_those_that_jobs_have_stored():
    assert (
        digest({"b": [1.5, None], "a": {"y": Decimal("1.0"), "x": "é"}}).hex()
        == "13255782d940fed4dd3ca28d09ce221c"
    )
    assert digest({10: 1, 9: 2, "a": 3}).hex() == "0a5d7d26354280fb14b5835c2b17a778"
    assert digest_packed(pack({"a": 1, "time": 2}), without=["time"]) == digest({"a": 1})


def test_a_pydantic_model_is_an_item():
    class Seller(pydantic.BaseModel):
        site: pydantic.HttpUrl

    class Product(pydantic.BaseModel):
        price: Decimal
        tags: set[str]
        seller: Seller
        note: str = pydantic.Field("", exclude=True)

        @pydantic.computed_field
        def doubled(self) -> Decimal:
            return self.price * 2

    product = Product(price="1.50", tags={"b", "a"}, seller={"site": "http://a.test"})
    assert unpack(pack(product)) == {
        "price": Decimal("1.50"),
        "tags": ["a", "b"],
        "seller": {"site": "http://a.test/"},
        "doubled": Decimal("3.00"),
    }


def test_a_msgspec_struct_is_an_item():
    class Product(msgspec.Struct):
        id: uuid.UUID
        day: datetime.date
        note: str | msgspec.UnsetType = msgspec.UNSET

    key, day = uuid.UUID(int=1), datetime.date(2026, 1, 2)
    assert unpack(pack(Product(key, day))) == {"id": str(key), "day": day}


def test_the_keys_of_a_models_dict_become_text():
    class Prices(pydantic.BaseModel):
        by_day: dict[datetime.date | int, int]

    class Stock(msgspec.Struct):
        by_id: dict

    key, day = uuid.UUID(int=1), datetime.date(2026, 1, 2)
    assert unpack(pack(Prices(by_day={day: 1, 7: 2}))) == {"by_day": {"2026-01-02": 1, 7: 2}}
    assert unpack(pack(Stock({key: 3}))) == {"by_id": {str(key): 3}}

"""The processes that run callbacks for `callback_workers`. `pool` is the way in."""

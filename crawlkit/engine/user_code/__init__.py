"""All that runs the user's code: its callbacks, its hooks and its plugins' steps.

`runner` takes a response to the items, requests or error that its callback gives, and `hooks` calls
the rest. The code for a page runs under `watchdog`, which enforces `callback_timeout`, and under
`monitor`, which keeps a page that has crashed a process from crashing the next.
"""

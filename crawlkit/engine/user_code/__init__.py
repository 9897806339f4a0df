"""The seam around callbacks: from a response to the items, requests or error that it gave.

`runner` is the way in. It has `collector` call the callback, under the time limit and crash record
of `monitor`: in this process, or in a worker process of the `pool`.
"""

"""Checks every recorded query against today's pages: those on whole pages, then those in rows."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

import attrs

from crawlkit.html.links import hrefs_in
from crawlkit.induction.ranking import spread
from crawlkit.induction.repair.judging import QueryDecision, QueryStatus, decide
from crawlkit.induction.repair.readers import (
    ElementReader,
    LinksReader,
    Reader,
    RowReader,
    StringReader,
)
from crawlkit.induction.repair.recording import RecordedQuery, Use
from crawlkit.induction.repair.replacing import Replacement
from crawlkit.induction.repair.trials import Case, Trial, elements_of
from crawlkit.induction.scopes import OWN_TEXT, WHOLE_TEXT, Scope, elements_in
from crawlkit.induction.values import Value
from crawlkit.spider.response import Response
from crawlkit.store.reading import Advance

# A query inside rows is checked in up to this many of them.
_MOST_CASES = 500

# Today's copy of each old page or row, by the `id` of the old one's Selector.
Counterparts = Mapping[int, Scope]


@attrs.frozen
class CheckedQuery:
    query: RecordedQuery
    decision: QueryDecision


class Checker:
    """Checks the queries of one spider."""

    def __init__(self, followed: set[str]) -> None:
        """`followed` are the URLs that the spider asked for on the old pages."""
        self._followed = {url.partition("#")[0] for url in followed}
        self._readers: dict[RecordedQuery, Reader | None] = {}

    def check_all(
        self,
        queries: Sequence[RecordedQuery],
        pages: Sequence[tuple[Response, Response]],
        advance: Advance,
    ) -> list[CheckedQuery]:
        """Check the queries on pairs of an old page and today's copy, in source order."""
        counterparts = {id(old.selector): Scope.of(new) for old, new in pages}
        checked: list[CheckedQuery] = []
        for done, query in enumerate(queries):
            advance(done / len(queries))
            checked += self._check(query, counterparts)
        return _one_for_each_string(checked)

    def _check(self, query: RecordedQuery, counterparts: Counterparts) -> Iterator[CheckedQuery]:
        reader = self._reader_for(query)
        uses = spread([use for key, use in query.uses.items() if key in counterparts], _MOST_CASES)
        if reader is None or not uses:
            return
        cases = self._cases(query, reader, uses, counterparts)
        decision = decide(Replacement(query.language, query.text, reader, cases))
        if decision.status is QueryStatus.REPAIRED and not query.site.is_literal:
            reason = "It is not a plain string in the source, so make the change by hand."
            yield CheckedQuery(
                query, attrs.evolve(decision, status=QueryStatus.LEFT, reason=reason)
            )
        else:
            yield CheckedQuery(query, decision)
        if isinstance(reader, RowReader):
            rows = _row_counterparts(uses, decision.trial)
            for inner in _structural_queries(query):
                yield from self._check(inner, rows)

    def _cases(
        self, query: RecordedQuery, reader: Reader, uses: list[Use], counterparts: Counterparts
    ) -> list[Case]:
        cases = []
        old_links: dict[str, set[str]] = {}
        for use in uses:
            today = counterparts[id(use.scope.selector)]
            if isinstance(reader, RowReader):
                values = self._old_rows(query, reader, use, today)
            else:
                values = reader.read(use.results, use.scope)
            for value in values:
                if value.is_url:
                    old_links.setdefault(value.skeleton, set()).add(value.key)
            case = Case(
                old_values=values,
                old_elements=elements_of(use.scope, query.language, query.text),
                old_count=len(use.results),
                old_scope=use.scope,
                scope=today,
                old_links=old_links,
            )
            cases.append(case)
        return cases

    def _old_rows(
        self, query: RecordedQuery, reader: RowReader, use: Use, today: Scope
    ) -> list[Value]:
        """Describe each row by those of its values that today's copy of the page still has."""
        rows, scope = reader.used(use.results), use.scope
        contents = []
        for row in rows:
            own = [scope.read(e, name) for e in elements_in([row]) for name in reader.attributes]
            keys = {value.key for value in (*own, *self._values_read_in(query, id(row)))}
            contents.append(keys & today.by_key.keys())
        rows_with = Counter(key for keys in contents for key in keys)
        described: list[Value] = []
        for element, keys in zip(elements_in(rows), contents, strict=True):
            # A value that other rows have too, such as "In stock", cannot identify a row alone.
            is_identified = any(rows_with[key] == 1 for key in keys)
            weights = {key: 1 / rows_with[key] for key in sorted(keys) if is_identified}
            described.append(reader.row(element, weights, scope))
        return described

    def _values_read_in(self, query: RecordedQuery, row_id: int) -> Iterator[Value]:
        """The values that the spider read inside one result of a query, at any depth."""
        for inner in _structural_queries(query):
            use, reader = inner.uses.get(row_id), self._reader_for(inner)
            if use is None or reader is None:
                continue
            if isinstance(reader, RowReader):
                for result in use.results:
                    yield from self._values_read_in(inner, id(result))
            else:
                yield from reader.read(use.results, use.scope)

    def _reader_for(self, query: RecordedQuery) -> Reader | None:
        if query not in self._readers:
            self._readers[query] = self._choose_reader(query) if _can_repeat(query) else None
        return self._readers[query]

    def _choose_reader(self, query: RecordedQuery) -> Reader | None:
        """Work out what the spider takes from a query's results. None if that cannot be told."""
        usage, parts = query.site.usage, query.parts
        if usage.follows_all:
            return LinksReader(usage=usage, ignored=self._links_not_followed(query))
        if parts.part:
            return StringReader(usage=usage, part=parts.part, function=parts.function)
        results = [result for use in query.uses.values() for result in use.results]
        if len(elements_in(results)) < len(results):
            return None  # It computes something, as count() does.
        attributes = self._attributes_read(query)
        if _structural_queries(query):
            return RowReader(usage=usage, attributes=attributes)
        inner_parts = {inner.parts.part for inner in query.inner.values()}
        reads_text = not attributes or not inner_parts.isdisjoint({WHOLE_TEXT, OWN_TEXT})
        parts_read = (*attributes, WHOLE_TEXT) if reads_text else attributes
        return ElementReader(usage=usage, parts=parts_read)

    def _attributes_read(self, query: RecordedQuery) -> tuple[str, ...]:
        """The attributes that the spider takes from the elements that a query gives."""
        names = {inner.parts.part for inner in query.inner.values() if inner.parts.reads_own_scope}
        names |= query.site.file.attributes_read
        for use in query.uses.values():
            for element in elements_in(use.results):
                # `response.follow` takes an element's href, or else its src.
                link = "href" if element.attr("href") is not None else "src"
                if use.scope.read(element, link).text in self._followed:
                    names.add(link)
        return tuple(name for name in sorted(names) if _most_have(query, name))

    def _links_not_followed(self, query: RecordedQuery) -> frozenset[str]:
        selected = {
            use.scope.value(href, "href").text
            for use in query.uses.values()
            for href in hrefs_in(use.results)
        }
        # If none was followed, the spider read the requests and did not yield them.
        return frozenset(selected - self._followed if selected & self._followed else ())


def _most_have(query: RecordedQuery, attribute: str) -> bool:
    found = [element for use in query.uses.values() for element in elements_in(use.results)]
    return sum(element.attr(attribute) is not None for element in found) > len(found) / 2


def _structural_queries(query: RecordedQuery) -> list[RecordedQuery]:
    """The inner queries that select something, rather than read the result itself."""

    def only_reads(inner: RecordedQuery) -> bool:
        part = inner.parts.part
        is_own = part in (WHOLE_TEXT, OWN_TEXT) or _most_have(query, part)
        return inner.parts.reads_own_scope and is_own

    return [inner for inner in query.inner.values() if not only_reads(inner)]


def _can_repeat(query: RecordedQuery) -> bool:
    """False if the query's text does not give its results again on the old pages.

    That is so for an XPath with variables, and for elements that the spider has dropped.
    """
    use = next((use for use in query.uses.values() if use.results), None)
    if use is None:
        return True
    return bool(use.scope.select(query.language, query.text))


def _row_counterparts(uses: Sequence[Use], trial: Trial) -> Counterparts:
    """Pair each old row with the row that has its values today."""
    is_any_paired = any(attempt.pairs for attempt in trial.attempts)
    counterparts = {}
    for use, attempt in zip(uses, trial.attempts, strict=True):
        places = [(pair.old, pair.new) for pair in attempt.pairs]
        old_count, new_count = len(attempt.case.old_values), len(attempt.values)
        # A lone container is the same one whatever it holds. And if every row is new today,
        # pairing them in order still shows an inner query that finds nothing.
        if old_count == new_count == 1 or not is_any_paired:
            places = [(place, place) for place in range(min(old_count, new_count))]
        for old, new in places:
            today = Scope(attempt.case.scope.response, attempt.results[new])
            counterparts[id(use.results[old])] = today
    return counterparts


def _one_for_each_string(checked: list[CheckedQuery]) -> list[CheckedQuery]:
    """Merge the decisions for a string that is asked of several kinds of scope, as in a helper."""
    by_string = defaultdict(list)
    for each in checked:
        site = each.query.site
        by_string[str(site.file.path), site.span, each.query.text].append(each)
    merged = []
    for _, group in sorted(by_string.items(), key=lambda pair: pair[0]):
        broken = [each for each in group if each.decision.status is not QueryStatus.INTACT]
        chosen = (broken or group)[0]
        if len({each.decision.trial.query for each in group}) > 1:
            reason = "It is asked of several kinds of element, and no one query suits them all."
            decision = attrs.evolve(chosen.decision, status=QueryStatus.LEFT, reason=reason)
            chosen = CheckedQuery(chosen.query, decision)
        merged.append(chosen)
    return merged

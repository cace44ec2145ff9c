"""Ranking tools by the words of a query, with BM25 over their names and descriptions."""

from __future__ import annotations

import heapq
import math
import re
from collections import Counter, defaultdict
from functools import lru_cache

from lash_drivers.tools._protocol import ToolManifest

_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
# Scripts that are written without spaces are matched a character at a time.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ing|ed|es|(?<!s)s|e)$")
_FILLER = frozenset(["a", "an", "and", "for", "i", "in", "is", "it", "of", "on", "or", "the", "to"])
_NAME_WEIGHT = 3
_PREFIX_WEIGHT = 0.4
_K1, _B = 1.2, 0.75


class SearchIndex:
    """An inverted index of some tools."""

    def __init__(self, manifests: tuple[ToolManifest, ...]) -> None:
        self.manifests = manifests
        self._names = {each.name.casefold(): at for at, each in enumerate(manifests)}
        self._postings: defaultdict[str, dict[int, int]] = defaultdict(dict)
        self._lengths = []
        for at, each in enumerate(manifests):
            terms = _terms(each.name) * _NAME_WEIGHT + _terms(each.description)
            self._lengths.append(len(terms))
            for term, count in Counter(terms).items():
                self._postings[term][at] = count

    def search(self, query: str, limit: int) -> list[ToolManifest]:
        """Give the best matches first. A tool named outright leads, and ties go by name."""
        total = len(self.manifests)
        average = sum(self._lengths) / (total or 1)
        scores: defaultdict[int, float] = defaultdict(float)
        for word in dict.fromkeys(_terms(query)):
            best: dict[int, float] = {}
            longer = [t for t in self._postings if t.startswith(word)] if len(word) > 2 else []
            postings = {term: self._postings.get(term, {}) for term in (word, *longer)}
            matches = len(set().union(*postings.values()))
            rarity = math.log(1 + (total - matches + 0.5) / (matches + 0.5))
            for term, counts in postings.items():
                weight = rarity * (1 if term == word else _PREFIX_WEIGHT)
                for at, count in counts.items():
                    damping = _K1 * (1 - _B + _B * self._lengths[at] / average)
                    best[at] = max(best.get(at, 0), weight * count / (count + damping))
            for at, score in best.items():
                scores[at] += score
        named = re.findall(r"\w+(?:-\w+)*", query.casefold())
        for name in named:
            if name in self._names and (len(named) == 1 or "_" in name or "-" in name):
                scores[self._names[name]] = math.inf
        top = heapq.nsmallest(limit, scores, key=lambda at: (-scores[at], self.manifests[at].name))
        return [self.manifests[at] for at in top]


def _terms(text: str) -> list[str]:
    return [term for word in _WORD.findall(text) for term in _stems(word)]


@lru_cache(maxsize=4096)
def _stems(word: str) -> tuple[str, ...]:
    """Give a word without its ending, and each part of it too if it is in camel case."""
    forms = dict.fromkeys(each.casefold() for each in (word, *_HUMP.split(word)))
    return tuple(
        _ENDING.sub("", re.sub(r"ies$", "y", each)) for each in forms if each not in _FILLER
    )

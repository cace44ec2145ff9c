"""The project's providers pass the conformance suite, and broken ones do not."""

import inspect
import sys

import pytest

from lash_drivers.testing.conformance import ProviderConformance
from lash_drivers.tools import CompositeProvider, ToolContract, ToolManifest, ToolProvider
from lash_drivers.tools._catalog import Catalog
from lash_drivers.tools.mcp import McpProvider
from lash_py import ConfigError
from tests.support import mcp_server


class Echo(ToolProvider):
    listed = (ToolManifest("echo"),)

    def manifests(self):
        return self.listed

    def contract(self, name):
        return ToolContract({"type": "object"})

    async def execute(self, name, arguments, context):
        return arguments


class TestComposite(ProviderConformance):
    def make_provider(self):
        def add(a: int, b: int):
            return a + b

        return CompositeProvider([add, Echo()])

    def sample_calls(self):
        return [("add", {"a": 1, "b": 2}), ("echo", {"a": 1})]


class TestMcp(ProviderConformance):
    @pytest.fixture(scope="class")
    @classmethod
    def provider(cls):
        # Held open, to spare a start for each test; test_mcp.py covers the last close.
        with McpProvider.stdio(sys.executable, mcp_server.__file__, "stdio", "modern") as provider:
            yield provider

    def sample_calls(self):
        return [("add", {"a": 1, "b": 2}), ("picture", {}), ("count", {})]


class ListsTwice(Echo):
    listed = (ToolManifest("echo"), ToolManifest("echo"))


class ListsAnew(Echo):
    def manifests(self):
        return list(self.listed)


class ResolvesAnything(Echo):
    def resolve(self, name):
        return ToolManifest(name, "Anything.")


class BadSchema(Echo):
    def contract(self, name):
        return ToolContract({"type": "object", "required": 1})


class Drifts(Echo):
    count = 0

    def contract(self, name):
        self.count += 1
        return ToolContract({"type": "object", "title": str(self.count)})


class Unreadable(Echo):
    def execute(self, name, arguments, context):
        return object()


class StaysClosed(Echo):
    closed = False

    def close(self):
        self.closed = True

    def execute(self, name, arguments, context):
        assert not self.closed


class Sampled(ProviderConformance):
    def sample_calls(self):
        return [("echo", {})]


@pytest.mark.parametrize(
    ("broken", "rule"),
    [
        (ListsTwice, "listed_names_are_valid_and_unique"),
        (ListsAnew, "an_unchanged_list_is_the_same_object"),
        (ResolvesAnything, "resolve_agrees_with_the_list"),
        (ResolvesAnything, "an_unknown_name_resolves_to_none"),
        (BadSchema, "each_contract_is_a_self_contained_schema_of_an_object"),
        (Drifts, "contracts_are_stable"),
        (Unreadable, "sample_calls_give_results_that_a_model_can_read"),
        (Unreadable, "runtimes_on_several_threads_may_share_it"),
        (StaysClosed, "one_runtime_closing_leaves_another_working"),
        (StaysClosed, "it_works_again_after_the_last_close"),
    ],
)
def test_each_rule_catches_a_provider_that_breaks_it(broken, rule):
    test = getattr(Sampled(), f"test_{rule}")

    def run(provider):
        fixtures = {"provider": provider, "catalog": Catalog([provider])}
        test(**{name: fixtures[name] for name in inspect.signature(test).parameters})

    run(Echo())
    with pytest.raises((AssertionError, ConfigError)):
        run(broken())

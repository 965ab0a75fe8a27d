"""The routes under /v1: their arguments, their answers, and the OpenAPI document of both."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta

from edgewake.schemas.events import MAX_ID_BYTES, MAX_TAGS
from edgewake.worker.serving import browsing
from edgewake.worker.serving.filters import Seen
from edgewake.worker.serving.follower import OutputFollower
from edgewake.worker.serving.items import Item as Ranked
from edgewake.worker.serving.shelves import Shelves

MOST_K, MOST_CONTEXT, MOST_IDS = 500, 100, 10_000

Id = Annotated[str, Meta(max_length=MAX_ID_BYTES)] | int
Count = Annotated[int, Meta(ge=1, le=MOST_K, description="How many to return.")]
Src = Annotated[Id | None, Meta(description="The user. An unknown one is an anonymous visitor.")]


class Arguments(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    k: Count = 10


class Filtered(Arguments, kw_only=True):
    exclude: Annotated[list[Id], Meta(max_length=MOST_IDS, description="Ids to leave out.")] = []
    among: (
        Annotated[list[Id], Meta(max_length=MOST_IDS, description="The only ids to choose from.")]
        | None
    ) = None
    seen: Annotated[Seen | None, Meta(description="What to do with pairs that have met.")] = None
    parts: Annotated[bool, Meta(description="Also return the parts of each score.")] = False


class ForDst(Filtered, kw_only=True):
    src: Src = None
    tag: Annotated[
        list[Id], Meta(max_length=MAX_TAGS, description="Tags that each must have.")
    ] = []
    per_tag: Annotated[int, Meta(ge=1, description="How many may share another tag.")] | None = None


class RecommendQuery(ForDst, kw_only=True):
    context: Annotated[
        list[Id], Meta(max_length=MOST_CONTEXT, description="The page or cart.")
    ] = []


class SimilarQuery(ForDst, kw_only=True):
    id: Id


class TogetherQuery(ForDst, kw_only=True):
    id: Annotated[list[Id], Meta(min_length=1, max_length=MOST_CONTEXT)]


class AudienceQuery(Filtered, kw_only=True):
    id: Id


class SearchQuery(Arguments, kw_only=True):
    text: Annotated[str, Meta(min_length=1, max_length=MAX_ID_BYTES)]


class HistoryQuery(Arguments, kw_only=True):
    src: Id


class Reason(msgspec.Struct, gc=False):
    """The largest part of the score. `id` is the dst that `text` names, if any."""

    kind: str
    id: str | None
    text: str


class Item(msgspec.Struct, omit_defaults=True, gc=False):
    id: str
    score: float
    title: str | None
    reason: Reason
    parts: dict[str, float] | None = None


class Answer(msgspec.Struct):
    """All that was published `staleness` seconds ago is in it."""

    items: list[Item]
    staleness: float


class Nodes(msgspec.Struct):
    items: list[browsing.Node]
    staleness: float


class Status(browsing.Summary):
    name: str
    staleness: float


class Problem(msgspec.Struct):
    error: str


class Route(NamedTuple):
    """One that `scans` reads every node, and so runs beside the other requests."""

    summary: str
    arguments: type[Arguments]
    answer: type
    respond: Callable[[Any], object]
    scans: bool = False


def make_routes(follower: OutputFollower, name: str) -> dict[str, Route]:
    """Return each route by the last part of its path. They raise EdgewakeError until caught up."""
    shelves, current = Shelves(follower.current), follower.current

    def shelf(query: Callable[..., list[Ranked]], first: str) -> Callable[[Filtered], Answer]:
        def respond(given: Filtered) -> Answer:
            named, staleness = msgspec.structs.asdict(given), round(follower.staleness, 3)
            del named["parts"]
            items = [
                Item(*one, one.title, Reason(*one.reason), one.parts if given.parts else None)
                for one in query(named.pop(first), **named)
            ]
            return Answer(items, staleness)

        return respond

    def search(given: SearchQuery) -> Nodes:
        return Nodes(browsing.search(current(), given.text, given.k), follower.staleness)

    def history(given: HistoryQuery) -> Nodes:
        return Nodes(browsing.history(current(), str(given.src), given.k), follower.staleness)

    def status(given: Arguments) -> Status:
        summary = browsing.summarise(current(), given.k)
        return Status(**msgspec.structs.asdict(summary), name=name, staleness=follower.staleness)

    recommend, similar = shelf(shelves.recommend, "src"), shelf(shelves.similar, "id")
    together, audience = shelf(shelves.together, "id"), shelf(shelves.audience, "id")
    return {
        "recommend": Route(
            "The top dst for a user or a visitor", RecommendQuery, Answer, recommend
        ),
        "similar": Route("The dst that are most like one", SimilarQuery, Answer, similar),
        "together": Route("The dst that are chosen with these", TogetherQuery, Answer, together),
        "audience": Route(
            "The src most likely to want a dst", AudienceQuery, Answer, audience, True
        ),
        "search": Route(
            "The nodes whose id or title holds a text", SearchQuery, Nodes, search, True
        ),
        "history": Route("The dst that a src chose last", HistoryQuery, Nodes, history),
        "status": Route("The counts of nodes, and the latest src", Arguments, Status, status),
    }


def openapi(routes: dict[str, Route]) -> dict[str, Any]:
    types = [
        Problem,
        *(one for route in routes.values() for one in (route.arguments, route.answer)),
    ]
    refs, schemas = msgspec.json.schema_components(
        types, ref_template="#/components/schemas/{name}"
    )

    def body(kind: type) -> dict[str, Any]:
        return {"content": {"application/json": {"schema": refs[types.index(kind)]}}}

    paths = {}
    for name, route in routes.items():
        fields = schemas[route.arguments.__name__]
        parameters = [
            {"name": key, "in": "query", "required": key in fields["required"], "schema": schema}
            for key, schema in fields["properties"].items()
        ]
        responses = {
            "200": {"description": "The answer", **body(route.answer)},
            "default": {"description": "The cause of a refusal", **body(Problem)},
        }
        both = {"summary": route.summary, "responses": responses}
        request = {"required": True, **body(route.arguments)}
        paths[f"/v1/{name}"] = {
            "get": {"operationId": name, "parameters": parameters, **both},
            "post": {"operationId": f"{name}ByPost", "requestBody": request, **both},
        }
    token = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": "edgewake", "version": version("edgewake")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": token},
        "security": [{"token": []}, {}],
    }

"""Reads a store as someone who may not be allowed to see everything."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from difflib import get_close_matches

from nodesmith.api.hints import install_hint
from nodesmith.api.kinds import GROUP, INSTALL_NAMESPACE, NAMESPACE, NODE_KINDS, Json, Key, Kind
from nodesmith.api.reasons import Fault, Reason
from nodesmith.formats.terminal import some
from nodesmith.store.protocol import Forbidden, NotFound, NotServed, Selection, Store, Unavailable
from nodesmith.store.reader import LiveReader
from nodesmith.store.sqlite.store import SqliteStore

_CRD = Kind("apiextensions.k8s.io", "CustomResourceDefinition", namespaced=False)


async def lacks_namespace(cluster: Store, name: str) -> bool:
    """A tenant may not read Namespaces, and then it is taken to be there."""
    with suppress(Forbidden):
        return await cluster.get(Key(NAMESPACE, "", name)) is None
    return False


class LimitedReader(LiveReader):
    """Records each refusal, and raises it too: what may not be read is not absent."""

    reads_secrets = True

    def __init__(
        self, store: Store, install_namespace: str = INSTALL_NAMESPACE, *, home: str | None = None
    ) -> None:
        """It falls back to the namespace `home` where it may not list across the cluster."""
        super().__init__(store, install_namespace)
        self.home = home
        self.refused: set[tuple[Kind, str | None]] = set()
        self._refused_lists: dict[tuple[Kind, str | None], Forbidden] = {}

    @property
    def unseen(self) -> list[str]:
        scopes: dict[str, list[str]] = {}
        for kind, namespace in self.refused:
            if namespace is None:
                at_home = self.home and (kind, self.home) in self._listed
                scope = f"outside namespace {self.home}" if at_home else "across the cluster"
            elif (kind, None) not in self.refused:
                scope = f"in namespace {namespace}"
            else:
                continue
            scopes.setdefault(scope, []).append(kind.plural or kind.name)
        return [f"{some(sorted(kinds), 7)} {scope}" for scope, kinds in sorted(scopes.items())]

    async def visible(self, kind: Kind, namespace: str | None) -> list[Json]:
        """The objects of a kind, as far as it may list them."""
        selection = await self.listable(kind, namespace)
        return await self.list_raw(kind, selection.namespace) if selection else []

    async def require_served(self, kind: Kind) -> None:
        if await self.served_version(kind):
            return
        if kind in NODE_KINDS:
            fix = "only a node's own store has them, so run this there with --state"
        elif isinstance(self.store, SqliteStore):
            fix = "add --cluster"
        elif kind.group == GROUP:
            fix = f"check the context, or {install_hint(self.install_namespace)}"
        else:
            fix = "check the context"
        raise NotServed(f"{self.store.description} has no {kind.plural}", fix)

    async def existing(self, key: Key) -> Json:
        """Reads an object that a user named, or else says which one they may have meant."""
        await self.require_served(key.kind)
        if obj := await self.get_raw(key):
            return obj
        raise NotFound(
            f"{key} does not exist in namespace {key.namespace}",
            await self.correction(key) or "check the name and -n",
        )

    async def correction(self, key: Key) -> str | None:
        if not key.kind.group:  # a cluster's Secrets are too much to read for a guess
            return None
        others = list(map(Key.of, await self.visible(key.kind, None)))
        if elsewhere := [other.namespace for other in others if other.name == key.name]:
            return f"add -n {' or -n '.join(elsewhere[:3])}"
        near = [other.name for other in others if other.namespace == key.namespace]
        close = get_close_matches(key.name, near, 1)
        return f"did you mean {key._replace(name=close[0])}?" if close else None

    async def listable(self, kind: Kind, namespace: str | None) -> Selection | None:
        for scope in (namespace, self.home) if self.home and not namespace else (namespace,):
            with suppress(Forbidden):
                await self.list_raw(kind, scope)
                return Selection(kind, scope)
        return None

    @contextmanager
    def noting(self, kind: Kind, namespace: str | None) -> Iterator[None]:
        try:
            yield
        except Forbidden:
            self.refused.add((kind, namespace or None))
            raise

    async def _get(self, key: Key) -> Json | None:
        with self.noting(key.kind, key.namespace):
            return await super()._get(key)

    async def _list(self, selection: Selection) -> Iterable[Json]:
        scope = selection.kind, selection.namespace
        if scope not in self._refused_lists:
            try:
                with self.noting(*scope):
                    return await super()._list(selection)
            except Forbidden as refusal:
                self._refused_lists[scope] = refusal
        raise self._refused_lists[scope]


class ForgivingReader(LimitedReader):
    """Goes on without another project's kind that the server fails to read, and tells of it."""

    def __init__(self, store: Store, install_namespace: str, *, home: str) -> None:
        super().__init__(store, install_namespace, home=home)
        self.failed: dict[tuple[Kind, str | None], str] = {}

    @property
    def failures(self) -> list[Fault]:
        fix = "repair the webhook or server that it names"
        return [
            Fault(Reason.SERVER_ERROR, seen, fix).under(
                Key(_CRD, "", f"{kind.plural}.{kind.group}"), "cannot be read"
            )
            for (kind, _), seen in self.failed.items()
        ]

    @contextmanager
    def noting(self, kind: Kind, namespace: str | None) -> Iterator[None]:
        try:
            with super().noting(kind, namespace):
                yield
        except Unavailable as error:
            if error.code < 500 or kind.group in ("", GROUP):  # the cluster itself is in trouble
                raise
            self.failed[kind, namespace or None] = error.seen
            raise Forbidden(error.seen, error.fix) from None

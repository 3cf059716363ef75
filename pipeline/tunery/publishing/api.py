"""The function `tunery.publish`."""

from pathlib import Path
from typing import Unpack

from tunery.options.keywords import keywords_of
from tunery.options.places import DEFAULT_OUT, DEFAULT_STORE
from tunery.options.publishing import PublishKeywords, PublishOptions
from tunery.publishing.publisher import publish_with
from tunery.store.store import Store
from tunery.support.files import StrPath


@keywords_of(PublishOptions)
def publish(*, store: StrPath = DEFAULT_STORE, out: StrPath = DEFAULT_OUT, **options: Unpack[PublishKeywords]) -> Path:
    """Write a release from `store` into the folder of releases `out`, make it current, and return its folder.

    Raises Regression if it is worse than the current release, and Refused if the store has nothing to publish.
    """
    checked_options = PublishOptions(**options)
    return publish_with(Store(store), out, checked_options)

"""Finding the agent, and the other objects, that `serve` is told to use."""

import os
import sys
import traceback
from argparse import Namespace
from collections.abc import Mapping
from importlib import import_module
from operator import attrgetter
from typing import Any

from ..core.errors import InvalidInput, KernelError, describe
from ..runtime.turns.turn import Agent, check_agent


def load(spec: str) -> Any:
    """The object that `MODULE:NAME` names, with the module found from the working directory."""
    module_name, _, name = spec.partition(":")
    if not all(part.isidentifier() for part in [*module_name.split("."), *name.split(".")]):
        raise InvalidInput(f"{spec!r} is not of the form MODULE:NAME, such as app:agent for app.py")
    sys.path.insert(0, os.getcwd())
    try:
        module = import_module(module_name)
    except KernelError:
        raise
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise InvalidInput(
                f"cannot load {spec}: there is no module {error.name!r} in {os.getcwd()}"
            ) from None
        places = traceback.extract_tb(error.__traceback__)
        own = [
            place for place in places if place.name == "<module>" and "site-packages" not in place.filename
        ]
        place = (own or places)[-1]
        where = "" if isinstance(error, SyntaxError) else f" ({place.filename}, line {place.lineno})"
        raise InvalidInput(f"cannot load {spec}: {describe(error)}{where}") from None
    try:
        return attrgetter(name)(module)
    except AttributeError:
        raise InvalidInput(f"cannot load {spec}: module {module_name!r} has no {name!r}") from None


def choose_agents(args: Namespace) -> Agent | Mapping[str, Agent]:
    for option, partner in (("base_url", "model"), ("api_key_env", "model"), ("acp_env", "acp")):
        if getattr(args, option) and not getattr(args, partner):
            raise InvalidInput(f"--{option.replace('_', '-')} goes with --{partner}")
    if args.model:
        return _assistant(args)
    if args.acp:
        from ..agents.acp import AcpAgent

        if unset := [name for name in args.acp_env if name not in os.environ]:
            raise InvalidInput(f"--acp-env names {unset[0]}, which is not set")
        return AcpAgent(args.acp, env={name: os.environ[name] for name in args.acp_env})
    specs = args.agents or [f"{__package__}.demo:agent"]
    if len(specs) == 1 and "=" not in specs[0]:
        found = load(specs[0])
        return found if isinstance(found, Mapping) else check_agent(found, specs[0])
    agents: dict[str, Agent] = {}
    for name, equals, spec in (each.partition("=") for each in specs):
        if not equals or name in agents:
            raise InvalidInput("give each of several agents a name of its own, as in support=app:support")
        agents[name] = check_agent(load(spec), spec)
    return agents


def _assistant(args: Namespace) -> Agent:
    from ..agents.assistant import Assistant
    from ..models import Anthropic
    from ..models.openai_auto import EitherOpenAI

    provider, _, name = args.model.partition(":")
    if provider not in ("openai", "anthropic") or not name:
        raise InvalidInput(f"--model takes openai:NAME or anthropic:NAME, not {args.model!r}")
    key = None
    if args.api_key_env is not None and not (key := os.environ.get(args.api_key_env)):
        # Not quoted, since someone may have given the key itself.
        raise InvalidInput("--api-key-env takes the name of an environment variable that holds the key")
    model = (EitherOpenAI if provider == "openai" else Anthropic)(name, base_url=args.base_url, api_key=key)
    if args.protocol == "smooth":
        from ..smooth import INTERACTION_TOOLS

        return Assistant(model, tools=INTERACTION_TOOLS)
    return Assistant(model)

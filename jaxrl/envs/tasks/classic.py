"""Gymnasium's classic control tasks. Each state is one float32 vector."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax import Array

from jaxrl.cpu import random
from jaxrl.envs.tasks.canvas import BLACK, BLUE, GREEN, GREY, ORANGE, Canvas
from jaxrl.settings import About
from jaxrl.types import EnvSpec, TimeStep

Gravity = Annotated[float, About("The acceleration due to gravity.")]
Mass = Annotated[float, About("The mass of the part that the setting names.", above=0)]

_TRACK_END = 2.4
_FALLEN = math.radians(12)


def _box(*high: float) -> spaces.Box:
    bound = np.array(high, np.float32)
    return spaces.Box(-bound, bound)


def _wrap(angle: Array) -> Array:
    return angle - 2 * math.pi * jnp.round(angle / (2 * math.pi))


@dataclass(frozen=True, kw_only=True)
class CartPole:
    """Barto, Sutton and Anderson (1983). State: position, velocity, angle, angular velocity."""

    time_limit: ClassVar[int] = 500
    gravity: Gravity = 9.8
    cart_mass: Mass = 1.0
    pole_mass: Mass = 0.1
    half_length: Annotated[float, About("Half the pole's length.", above=0)] = 0.5
    force: Annotated[float, About("The strength of a push.", at_least=0)] = 10.0

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            observation_space=_box(2 * _TRACK_END, np.inf, 2 * _FALLEN, np.inf),
            action_space=spaces.Discrete(2),
        )

    def reset(self, key: Array) -> tuple[Array, TimeStep]:
        state = jax.random.uniform(random.fused(key), (4,), jnp.float32, -0.05, 0.05)
        return state, TimeStep.start(state)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, TimeStep]:
        _, velocity, angle, spin = state
        cos, sin = jnp.cos(angle), jnp.sin(angle)
        mass = self.cart_mass + self.pole_mass
        lever = self.pole_mass * self.half_length / mass
        push = jnp.where(action == 1, 1.0, -1.0) * (self.force / mass) + lever * spin**2 * sin
        angular = (self.gravity * sin - cos * push) / (4 / 3 * self.half_length - lever * cos**2)
        state = state + 0.02 * jnp.stack([velocity, push - lever * angular * cos, spin, angular])
        failed = (jnp.abs(state[0]) > _TRACK_END) | (jnp.abs(state[2]) > _FALLEN)
        return state, TimeStep.arrive(state, 1.0, terminated=failed)

    def render(self, state: Array) -> Array:
        x, _, angle, _ = state
        # Twice its true length, so that a small lean shows on a small picture.
        length = 4 * self.half_length
        tip = (x + length * jnp.sin(angle), length * jnp.cos(angle))
        canvas = Canvas.around(0, 0.8, radius=2.8)
        canvas = canvas.line((-_TRACK_END, -0.2), (_TRACK_END, -0.2), 0.03, GREY)
        canvas = canvas.line((x - 0.2, 0), (x + 0.2, 0), 0.18, BLACK)
        return canvas.line((x, 0), tip, 0.08, ORANGE).image()


@dataclass(frozen=True, kw_only=True)
class Acrobot:
    """Sutton (1996): two links of unit mass, length and inertia. State: 2 angles, 2 speeds."""

    time_limit: ClassVar[int] = 500
    gravity: Gravity = 9.8
    torque: Annotated[float, About("The strength of the middle joint.", at_least=0)] = 1.0

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            observation_space=_box(1, 1, 1, 1, 4 * math.pi, 9 * math.pi),
            action_space=spaces.Discrete(3),
        )

    def reset(self, key: Array) -> tuple[Array, TimeStep]:
        state = jax.random.uniform(random.fused(key), (4,), jnp.float32, -0.1, 0.1)
        return state, TimeStep.start(self._observe(state))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, TimeStep]:
        torque = (action - 1) * self.torque
        k1 = self._rates(state, torque)  # One Runge-Kutta step of 0.2 s.
        k2 = self._rates(state + 0.1 * k1, torque)
        k3 = self._rates(state + 0.1 * k2, torque)
        k4 = self._rates(state + 0.2 * k3, torque)
        state = state + 0.2 / 6 * (k1 + 2 * (k2 + k3) + k4)
        fastest = np.array([4 * math.pi, 9 * math.pi], np.float32)
        state = jnp.concatenate([_wrap(state[:2]), jnp.clip(state[2:], -fastest, fastest)])
        risen = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, TimeStep.arrive(self._observe(state), risen - 1.0, terminated=risen)

    def _rates(self, state: Array, torque: Array) -> Array:
        upper, lower, upper_spin, lower_spin = state
        cos, half_sin = jnp.cos(lower), jnp.sin(lower) / 2
        inertia, coupling = 3.5 + cos, 1.25 + cos / 2
        lower_load = self.gravity / 2 * jnp.sin(upper + lower)
        coriolis = half_sin * lower_spin * (lower_spin + 2 * upper_spin)
        upper_load = 1.5 * self.gravity * jnp.sin(upper) + lower_load - coriolis
        drive = torque + coupling / inertia * upper_load - half_sin * upper_spin**2 - lower_load
        lower_rate = drive / (1.25 - coupling**2 / inertia)
        upper_rate = -(coupling * lower_rate + upper_load) / inertia
        return jnp.stack([upper_spin, lower_spin, upper_rate, lower_rate])

    def _observe(self, state: Array) -> Array:
        cos, sin = jnp.cos(state[:2]), jnp.sin(state[:2])
        return jnp.stack([cos[0], sin[0], cos[1], sin[1], state[2], state[3]])

    def render(self, state: Array) -> Array:
        upper, lower = state[0], state[0] + state[1]
        joint = (jnp.sin(upper), -jnp.cos(upper))
        tip = (joint[0] + jnp.sin(lower), joint[1] - jnp.cos(lower))
        canvas = Canvas.around(0, 0, radius=2.2).line((-2.2, 1), (2.2, 1), 0.02, GREY)
        return canvas.line((0, 0), joint, 0.1, BLUE).line(joint, tip, 0.1, ORANGE).image()


@dataclass(frozen=True, kw_only=True)
class MountainCar:
    """Moore (1990). State: position and velocity."""

    time_limit: ClassVar[int] = 200
    goal: ClassVar[float] = 0.5
    gravity: Gravity = 0.0025
    force: Annotated[float, About("The engine's strength.", at_least=0)] = 0.001

    @property
    def spec(self) -> EnvSpec:
        low, high = np.array([[-1.2, -0.07], [0.6, 0.07]], np.float32)
        return EnvSpec(observation_space=spaces.Box(low, high), action_space=spaces.Discrete(3))

    def reset(self, key: Array) -> tuple[Array, TimeStep]:
        position = jax.random.uniform(random.fused(key), (), jnp.float32, -0.6, -0.4)
        state = jnp.stack([position, jnp.zeros_like(position)])
        return state, TimeStep.start(state)

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, TimeStep]:
        state, arrived = self._drive(state, action - 1)
        return state, TimeStep.arrive(state, -1.0, terminated=arrived)

    def _drive(self, state: Array, throttle: Array) -> tuple[Array, Array]:
        position, velocity = state
        velocity += throttle * self.force - self.gravity * jnp.cos(3 * position)
        velocity = jnp.clip(velocity, -0.07, 0.07)
        position = jnp.clip(position + velocity, -1.2, 0.6)
        velocity = jnp.where((position <= -1.2) & (velocity < 0), 0.0, velocity)
        return jnp.stack([position, velocity]), (position >= self.goal) & (velocity >= 0)

    def render(self, state: Array) -> Array:
        def height(x: Array | np.ndarray | float) -> Array:
            return 0.45 * jnp.sin(3 * x)

        canvas = Canvas.around(-0.3, 0.1, radius=1)
        canvas = canvas.fill(canvas.y - height(canvas.x), GREY)
        flag = height(self.goal)
        canvas = canvas.line((self.goal, flag), (self.goal, flag + 0.2), 0.015, GREEN)
        return canvas.disc((state[0], height(state[0]) + 0.06), 0.06, BLUE).image()


@dataclass(frozen=True, kw_only=True)
class MountainCarContinuous(MountainCar):
    """The mountain car with a throttle in [-1, 1], which costs a tenth of its square."""

    time_limit: ClassVar[int] = 999
    goal: ClassVar[float] = 0.45
    force: Annotated[float, About("The engine's strength.", at_least=0)] = 0.0015

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(observation_space=super().spec.observation_space, action_space=_box(1))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, TimeStep]:
        state, arrived = self._drive(state, jnp.clip(action[0], -1, 1))
        reward = 100.0 * arrived - 0.1 * action[0] ** 2
        return state, TimeStep.arrive(state, reward, terminated=arrived)


@dataclass(frozen=True, kw_only=True)
class Pendulum:
    """A rod on a weak motor. State: the angle from upright, and the angular velocity."""

    time_limit: ClassVar[int] = 200
    gravity: Gravity = 10.0
    mass: Mass = 1.0
    length: Annotated[float, About("The rod's length.", above=0)] = 1.0

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(observation_space=_box(1, 1, 8), action_space=_box(2))

    def reset(self, key: Array) -> tuple[Array, TimeStep]:
        high = np.array([math.pi, 1], np.float32)
        state = jax.random.uniform(random.fused(key), (2,), jnp.float32, -high, high)
        return state, TimeStep.start(self._observe(state))

    def step(self, key: Array, state: Array, action: Array) -> tuple[Array, TimeStep]:
        angle, spin = state
        torque = jnp.clip(action[0], -2, 2)
        cost = _wrap(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        weight = 1.5 * self.gravity / self.length * jnp.sin(angle)
        spin = jnp.clip(spin + 0.05 * (weight + 3 / (self.mass * self.length**2) * torque), -8, 8)
        state = jnp.stack([angle + 0.05 * spin, spin])
        return state, TimeStep.arrive(self._observe(state), -cost)

    def _observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def render(self, state: Array) -> Array:
        tip = (-jnp.sin(state[0]), jnp.cos(state[0]))
        canvas = Canvas.around(0, 0, radius=1.25).line((0, 0), tip, 0.1, ORANGE)
        return canvas.disc((0, 0), 0.04, BLACK).image()

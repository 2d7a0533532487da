"""Whole programs, as people in several fields write them: from plain operations, with no tuning.

Each takes a library and its sizes, and returns a function and then its arguments as NumPy arrays.
"""

from benchmarks.programs import arrays, loops, more

GOALS = {
    arrays.particles: 4,
    arrays.elasticity: 3,
    arrays.messages: 6,
    arrays.decoder: 2.7,
    arrays.process: 1.5,
    arrays.rays: 4,
    arrays.physics_net: 2.5,
    loops.heat: 3,
    loops.oscillator: 1.1,
    loops.leapfrog: 1.5,
    loops.kalman: 3,
    loops.recurrent: 2,
    loops.transport: 6,
    loops.vortices: 1.3,
    loops.relaxation: 2,
}
"""The lead over the fastest peer that the project aims at for each."""

LATER = [more.mixture, more.registration, more.options, more.denoising, more.bundle]

PROGRAMS = {program.__name__: program for program in (*GOALS, *LATER)}

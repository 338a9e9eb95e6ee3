"""One of ANDES's cases, loaded once and run many times. No other module knows ANDES."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from replay.simulator.andes.library import RATE_HZ, LineEnd, Network, Phasors
from replay.simulator.andes.linear import Forcing, LinearModel
from stream_ad.errors import UserError
from stream_ad.records import Floats

FILES = {
    "ieee39": ("ieee39/ieee39_full.xlsx", None),
    "wecc": ("wecc/wecc_full.xlsx", None),
    "kundur": ("kundur/kundur_full.xlsx", None),
    "nordic44": ("nordic44/N44_BC.raw", "nordic44/N44_BC.dyr"),
}
STEPS_A_RECORD = 2  # so a step is a cycle at 60 Hz
_FINE_STEPS = 12  # switching is over by then, and steps are taken two at a time
_SPEED_LIMIT = 0.03  # a machine this far from the rest has lost synchronism
# ANDES lacks the Nordic case's stabilisers, without which a 0.4 Hz mode grows. Damping stands in for them.
_NORDIC_DAMPING = 0.4  # of each machine's inertia, a second
_IDLE_FILTER_S = 1e-4  # for a second-order filter without time constants, whose equations are singular
_Complex = NDArray[np.complex128]


class Unstable(Exception):
    """The grid did not survive, or ANDES found no solution."""


def _load(name: str) -> Any:
    """The case, still open to more devices."""
    try:
        import andes
    except ImportError as error:
        raise UserError("the test grids need ANDES: pip install 'stream-ad[andes]'") from error

    andes.config_logger(stream_level=50, file=False)
    case, dynamics = (file and andes.get_case(file) for file in FILES[name])
    system = andes.load(case, addfile=dynamics, setup=False, no_output=True, default_config=True)
    system.Toggle.u.v[:] = [0] * system.Toggle.n  # some cases come with a trip of their own
    if name == "nordic44":
        # ANDES reads its lines as on 100 MVA and its machines as at 60 Hz, though the file says otherwise.
        system.Line.Sn.v[:] = [system.config.mva] * system.Line.n
        system.GENROU.fn.v[:] = [system.config.freq] * system.GENROU.n
        system.GENROU.D.v[:] = [_NORDIC_DAMPING * inertia for inertia in system.GENROU.M.v]
    # Planning studies' usual load: constant current for P and constant impedance for Q.
    system.PQ.config.p2i, system.PQ.config.p2z = 1.0, 0.0
    return system


def _dense(matrix: Any) -> Floats:
    dense = np.zeros(matrix.size)
    dense[np.ravel(matrix.I), np.ravel(matrix.J)] = np.ravel(matrix.V)
    return dense


class Case:
    """Powers are in MW and Mvar. Each bus has a spare shunt, which stands for whatever is switched there."""

    def __init__(self, name: str) -> None:
        self._system = system = _load(name)
        self._mva = float(system.config.mva)
        for bus, kv in zip(system.Bus.idx.v, system.Bus.Vn.v, strict=True):
            system.add("Shunt", bus=bus, Vn=kv, Sn=self._mva, g=0, b=0)
        system.setup()
        lines, self._machines = system.Line, system.GENROU
        self._from, self._to, self.load_buses, self.machine_buses = (
            np.array(system.Bus.idx2uid(buses.v))
            for buses in (lines.bus1, lines.bus2, system.PQ.bus, self._machines.bus)
        )
        system.PFlow.run()
        kv = system.Bus.Vn.v
        transformers = (kv[self._from] != kv[self._to]) | lines.istf
        self.loads = (system.PQ.p0.v + 1j * system.PQ.q0.v) * self._mva
        self.network = Network(
            name,
            float(system.config.freq),
            self._mva,
            float(self.loads.real.sum()),
            [f"bus{idx}" for idx in system.Bus.idx.v],
            kv.tolist(),
            [
                LineEnd(line, int(near[line]), int(far[line]), bool(transformers[line]))
                for near, far in ((self._from, self._to), (self._to, self._from))
                for line in range(lines.n)
            ],
        )
        system.TDS.init()
        self.state = self._phasors()
        self.outputs_mw = self._machines.Pe.v * self._mva
        self._usual_loads = system.PQ.Ipeq.v.copy(), system.PQ.Xeq.v.copy()

    def steady_state(self, load_share: float, hold_voltages: bool) -> _Complex:
        """The power flow with all loads and all plants at this share of the case's own."""
        system = _load(self.network.name)
        regulated = {*system.PV.bus.v, *system.Slack.bus.v}
        for bus, kv, volts in zip(system.Bus.idx.v, system.Bus.Vn.v, abs(self.state), strict=False):
            if hold_voltages and bus not in regulated:
                system.add("PV", bus=bus, Vn=kv, p0=0, v0=volts)
        system.setup()
        for power in (system.PQ.p0, system.PQ.q0, system.PV.p0):
            power.v[:] *= load_share
        if not system.PFlow.run():
            raise Unstable
        return self._phasors(system)

    def draw(self, bus: int, power: complex) -> None:
        """Connect an impedance that takes this power at the bus's usual voltage, in place of the last one."""
        admittance = power.conjugate() / self._mva / abs(self.state[bus]) ** 2
        spare = bus - len(self.network.buses)
        self._system.Shunt.g.v[spare], self._system.Shunt.b.v[spare] = admittance.real, admittance.imag

    def scale_loads(self, active: Floats, reactive: Floats) -> None:
        self._system.PQ.Ipeq.v[:] = self._usual_loads[0] * active
        self._system.PQ.Xeq.v[:] = self._usual_loads[1] * reactive

    def move_tap(self, line: int, ratio: float) -> None:
        lines = self._system.Line
        lines.itap.v[line] /= 1 + ratio
        lines.itap2.v[line] = lines.itap.v[line] ** 2

    def open_line(self, line: int) -> None:
        self._system.set_status("Line", self._system.Line.idx.v[line], 0)

    def trip_machine(self, machine: int) -> None:
        self._system.set_status("GENROU", self._machines.idx.v[machine], 0)

    def run(self, records: int, act: Callable[[int], bool]) -> tuple[Phasors, Floats]:
        """The differences in the phasors (phasors, records) and in the frequency that `act` brings about.

        It is called before each step with the step's number, and says whether it has switched something.
        """
        system, machines = self._system, self._machines
        system.TDS.reinit()
        usual, angles = system.dae.y.copy(), machines.delta.v.copy()
        phasors, turns = [self.state], [0.0]  # at every step
        while (step := len(turns) - 1) < records * STEPS_A_RECORD:
            steps = 1 if step < _FINE_STEPS else STEPS_A_RECORD
            switched = act(step)
            self._advance(steps / STEPS_A_RECORD / RATE_HZ, switched, usual)
            inertia = machines.M.v * machines.ue.v
            if np.ptp(machines.omega.v[inertia > 0]) > _SPEED_LIMIT:
                raise Unstable
            turn = np.average(machines.delta.v - angles, weights=inertia)
            phasors.extend(np.linspace(phasors[-1], self._phasors() * np.exp(-1j * turn), steps + 1)[1:])
            turns.extend(np.linspace(turns[-1], turn, steps + 1)[1:])
        # A PMU's record is the mean over a window of two cycles.
        means = np.reshape(phasors[1:], (records, STEPS_A_RECORD, -1)).mean(axis=1)
        turned = np.reshape(turns[1:], (records, STEPS_A_RECORD)).mean(axis=1)
        hz = np.diff(turned, prepend=0) * RATE_HZ / (2 * np.pi)
        return np.ascontiguousarray((means - self.state).T, np.complex64), hz

    def linearised(self) -> LinearModel:
        """The equations for small motions about the case's own state."""
        system, machines = self._system, self._machines
        system.TDS.reinit()
        system.TDS.fg_update(system.exist.pflow_tds)
        system.j_update(system.exist.pflow_tds)
        dae = system.dae
        jacobian = np.block([[_dense(dae.fx), _dense(dae.fy)], [_dense(dae.gx), _dense(dae.gy)]])
        # A state with no time constant is algebraic too.
        lags = np.concatenate([dae.Tf, np.zeros(dae.m)])
        idle = np.flatnonzero((dae.Tf == 0) & (jacobian.diagonal()[: dae.n] == 0))
        lags[idle], jacobian[idle, idle] = _IDLE_FILTER_S**2, -2 * _IDLE_FILTER_S
        states, others = np.flatnonzero(lags), np.flatnonzero(lags == 0)
        forcings = [Forcing("governor", int(bus)) for bus in self.machine_buses]
        equations = list(machines.tm.a)
        for exciters in system.Exciter.models.values():
            buses = self.machine_buses[machines.idx2uid(exciters.syn.v)] if exciters.n else []
            forcings += [Forcing("exciter", int(bus)) for bus in buses]
            equations += list(exciters.vref.a) if exciters.n else []
        inputs = np.zeros((len(lags), len(forcings)))
        inputs[dae.n + np.array(equations), np.arange(len(forcings))] = 1
        # Every variable, from the states and the inputs.
        whole = np.zeros((len(lags), len(states) + len(forcings)))
        whole[states, np.arange(len(states))] = 1
        whole[others] = -np.linalg.solve(
            jacobian[np.ix_(others, others)], np.hstack([jacobian[np.ix_(others, states)], inputs[others]])
        )
        shares = machines.M.v / machines.M.v.sum()
        angles = whole[dae.n + system.Bus.a.a] - shares @ whole[machines.delta.a]
        volts = self.state[: system.Bus.n, None]
        changes = volts * (whole[dae.n + system.Bus.v.a] / abs(volts) + 1j * angles)
        return LinearModel(
            forcings,
            jacobian[states] @ whole / lags[states, None],
            np.column_stack([self._with_currents(system, it) for it in changes.T]).astype(np.complex64),
            shares @ whole[machines.omega.a] * self.network.nominal_hz,
            abs(1 / system.Line.yhk.v),
        )

    def _advance(self, seconds: float, switched: bool, usual: Floats) -> None:
        system, solver = self._system, self._system.TDS
        if switched:
            # From a fault's low voltages, Newton's method finds the false solution at zero.
            system.dae.y[system.Bus.n :] = usual[system.Bus.n :]
            system.vars_to_models()
        solver.h, solver.custom_event = seconds, switched
        system.dae.t += seconds
        if not solver.itm_step():
            solver.custom_event = True
            if not solver.itm_step():
                raise Unstable

    def _phasors(self, system: Any = None) -> _Complex:
        system = system or self._system
        return self._with_currents(system, system.Bus.v.v * np.exp(1j * system.Bus.a.v))

    def _with_currents(self, system: Any, volts: _Complex) -> _Complex:
        lines = system.Line
        ratio = lines.itap.v * np.exp(-1j * lines.phi.v)
        near, far = volts[self._from] * ratio, volts[self._to]
        series = (near - far) * lines.yhk.v
        sent, returned = (series + near * lines.yh.v) * ratio.conj(), far * lines.yk.v - series
        return np.concatenate([volts, sent * lines.ue.v, returned * lines.ue.v])

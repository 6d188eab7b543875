"""Differential equations stepped through time, with their boundary conditions."""

import math

from benchmarks.textbook.program import program, scaled


@program(lambda rng, scale: (rng.normal(size=(256, 256)), scaled(500, scale)))
def wave(np, u, steps):
    previous = u.copy()
    for _ in range(steps):
        new = np.zeros_like(u)
        laplacian = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        new[1:-1, 1:-1] = 2 * u[1:-1, 1:-1] - previous[1:-1, 1:-1] + 0.2 * laplacian
        previous, u = u, new
    return u


wave_2000 = program(lambda rng, scale: wave.make_inputs(rng, 4 * scale))(wave.function)


@program(lambda rng, scale: (rng.normal(size=3), scaled(1000, scale)))
def runge_kutta(np, state, steps):
    def lorenz(state):
        x, y, z = state
        # Below the onset of chaos, so that a long run can be checked.
        return np.array([10 * (y - x), x * (20 - z) - y, x * y - 8 / 3 * z])

    dt = 0.01
    path = [state]
    for _ in range(steps):
        k1 = lorenz(state)
        k2 = lorenz(state + dt / 2 * k1)
        k3 = lorenz(state + dt / 2 * k2)
        k4 = lorenz(state + dt * k3)
        state = state + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        path.append(state)
    return np.array(path)


@program(lambda rng, scale: (rng.uniform(size=201), scaled(20_000, scale)))
def heat(np, u, steps):
    """A rod that is heated periodically at one end and insulated at the other."""
    middle = []
    for step in range(steps):
        u[1:-1] += 0.4 * (u[2:] - 2 * u[1:-1] + u[:-2])
        u[0] = 1 + math.sin(0.001 * step)
        u[-1] = u[-2]
        if step % 100 == 0:
            middle.append(u[len(u) // 2])
    return u, np.array(middle)


@program(lambda rng, scale: (rng.uniform(0.5, 1.5, 2000), scaled(4000, scale)))
def burgers(np, u, steps):
    """Upwind differences on a ring, with the time step that the fastest wave allows."""
    dx, viscosity, t = 1 / len(u), 1e-4, 0.0
    for _ in range(steps):
        dt = min(0.4 * dx / np.abs(u).max(), 0.2 * dx**2 / viscosity)
        padded = np.concatenate([u[-1:], u, u[:1]])
        flux = 0.5 * padded**2
        diffusion = viscosity * np.diff(padded, 2) / dx**2
        u = u - dt / dx * (flux[1:-1] - flux[:-2]) + dt * diffusion
        t += dt
    return u, t


@program(lambda rng, scale: (rng.uniform(1, 2, (400, 400)), scaled(200, scale)))
def fdtd(np, permittivity, steps):
    """Maxwell's equations on Yee's grid, with a pulse at the centre of a conducting box."""
    nx, ny = permittivity.shape
    ez = np.zeros((nx, ny))
    hx = np.zeros((nx, ny - 1))
    hy = np.zeros((nx - 1, ny))
    probe = np.zeros(steps)
    for t in range(steps):
        hx -= 0.5 * (ez[:, 1:] - ez[:, :-1])
        hy += 0.5 * (ez[1:, :] - ez[:-1, :])
        curl = (hy[1:, 1:-1] - hy[:-1, 1:-1]) - (hx[1:-1, 1:] - hx[1:-1, :-1])
        ez[1:-1, 1:-1] += 0.5 / permittivity[1:-1, 1:-1] * curl
        ez[nx // 2, ny // 2] += math.exp(-(((t - 30) / 10) ** 2))
        probe[t] = ez[nx // 2 + 1, ny // 2]
    return ez, probe


@program(lambda rng, scale: (rng.uniform(0.99, 1.01, (100, 300)), scaled(60, scale)))
def lattice_boltzmann(np, density, steps):
    """Flow past a cylinder on the D2Q9 lattice."""
    cx = [0, 1, 0, -1, 0, 1, -1, -1, 1]
    cy = [0, 0, 1, 0, -1, 1, 1, -1, -1]
    opposite = [0, 3, 4, 1, 2, 7, 8, 5, 6]
    weights = [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4
    ny, nx = density.shape
    x, y = np.meshgrid(np.arange(nx), np.arange(ny))
    cylinder = (x - nx / 4) ** 2 + (y - ny / 2) ** 2 < (ny / 8) ** 2

    def equilibrium(rho, ux, uy):
        feq = np.zeros((9, ny, nx))
        for i in range(9):
            cu = 3 * (cx[i] * ux + cy[i] * uy)
            feq[i] = rho * weights[i] * (1 + cu + 0.5 * cu**2 - 1.5 * (ux**2 + uy**2))
        return feq

    f = equilibrium(density, 0.1, 0.0)
    for _ in range(steps):
        for i in range(9):
            f[i] = np.roll(f[i], (cy[i], cx[i]), axis=(0, 1))
        bounced = f[:, cylinder][opposite]
        rho = np.sum(f, axis=0)
        ux = np.sum(f * np.array(cx)[:, None, None], axis=0) / rho
        uy = np.sum(f * np.array(cy)[:, None, None], axis=0) / rho
        f += (equilibrium(rho, ux, uy) - f) / 0.8
        f[:, cylinder] = bounced
    return f


def bodies(rng, scale):
    position, velocity = rng.normal(size=(2, 64, 3))
    return position, 0.3 * velocity, rng.uniform(0.5, 1.5, 64) / 64, scaled(600, scale)


@program(bodies)
def n_body(np, position, velocity, mass, steps):
    """Softened gravity by leapfrog: kick, drift, kick."""

    def acceleration(position):
        apart = position[np.newaxis, :, :] - position[:, np.newaxis, :]
        inverse_cube = (np.sum(apart**2, axis=2) + 0.1) ** -1.5
        return np.sum(apart * (mass * inverse_cube)[:, :, np.newaxis], axis=1)

    dt = 0.001
    kinetic = []
    a = acceleration(position)
    for _ in range(steps):
        velocity += 0.5 * dt * a
        position += dt * velocity
        a = acceleration(position)
        velocity += 0.5 * dt * a
        kinetic.append(0.5 * np.sum(mass[:, np.newaxis] * velocity**2))
    return position, np.array(kinetic)

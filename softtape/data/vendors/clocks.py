"""Decide what a vendor's times mean: the order of day and month, the calendar and the zone.

Each is decided from when the trading happens.
"""

from datetime import date

import numpy as np
import polars as pl

from softtape.data.calendars import MINUTE_US, Sessions, session_minutes, sessions_around
from softtape.data.read_options import ReadOptions
from softtape.data.vendors.parts import Part, Quality, ToUtc, by_layout
from softtape.errors import SofttapeError, require, warn
from softtape.io.tables.times import DATE_ORDERS, DateOrder, to_utc

# Exchanges that their hours identify. European ones share their hours, so they need a named zone.
_BY_HOURS = ("XNYS", "XSHG", "XHKG", "XTKS", "XBOM", "XASX", "XMOS")
_BY_ZONE = {
    "America/New_York": "XNYS",
    "US/Eastern": "XNYS",
    "America/Toronto": "XTSE",
    "America/Sao_Paulo": "BVMF",
    "Asia/Shanghai": "XSHG",
    "Asia/Hong_Kong": "XHKG",
    "Asia/Tokyo": "XTKS",
    "Asia/Seoul": "XKRX",
    "Asia/Taipei": "XTAI",
    "Asia/Kolkata": "XBOM",
    "Australia/Sydney": "XASX",
    "Europe/London": "XLON",
    "Europe/Berlin": "XETR",
    "Europe/Paris": "XPAR",
    "Europe/Zurich": "XSWX",
    "Europe/Moscow": "XMOS",
}
# Where vendors, brokers and users mostly keep their clocks.
_USUAL_ZONES = ["UTC", "America/New_York", "America/Chicago", "America/Los_Angeles"]
_USUAL_ZONES += ["Europe/London", "Europe/Berlin", "Europe/Athens", "Asia/Shanghai", "Asia/Tokyo"]
_SHIFTS = np.array(sorted(range(-14 * 60, 14 * 60 + 1, 30), key=abs))  # minutes; the first is 0
_MARGIN = 0.04  # by which a fit must beat another; half an hour is 0.06 of a long session
_SAMPLE_ROWS = 20_000
_LONGEST_DAY, _LONGEST_BREAK = 17 * 60 + 30, 150  # minutes
_SHORTEST_BREAK = 30  # minutes
_STEP = 15  # every change of offset falls on a quarter of an hour


def decide_date_order(parts: list[Part], calendar: str | None) -> tuple[DateOrder, str] | None:
    """Return the order of day and month and its evidence, or None if no date depends on it."""
    readings = [reading for part in parts for reading in part.date_readings]
    if not readings:
        return None
    dates = {
        order: frozenset().union(*(reading[order] for reading in readings))
        for order in DATE_ORDERS
        if all(order in reading for reading in readings)
    }
    require(
        dates,
        "The files write day and month in different orders. Ingest each kind on its own, then "
        "give both results together.",
    )
    if len(set(dates.values())) == 1:
        return next(iter(dates)), "no other order gives valid dates"
    trading = [order for order in dates if _share_trading(dates[order], calendar) == 1]
    closed = [order for order in dates if _share_trading(dates[order], calendar) < 0.85]
    example = " or ".join(f"{min(dates[order])} ({order})" for order in dates)
    require(
        len(trading) == 1 and len(closed) == len(dates) - 1,
        f"Day and month are ambiguous in {next(p.name for p in parts if p.date_readings)}: the "
        f"first date may be {example}. Give --date_order.",
    )
    return trading[0], "other orders put bars on days without trading"


def _share_trading(dates: frozenset[date], calendar: str | None) -> float:
    days = np.array(sorted(dates), "datetime64[D]")
    if calendar is None:
        return float(np.is_busday(days).mean())
    return float(np.isin(days, session_minutes(calendar, min(dates), max(dates)).dates).mean())


def infer_calendar(parts: list[Part], timezone: str | None, quality: Quality) -> str:
    for part in filter(_trades_all_night, parts):
        raise SofttapeError(
            f"{part.name} trades through the night, as a future or a currency does, so its hours "
            "do not tell its exchange. Give --calendar, such as CMES, 24/5 or 24/7, or XNYS to "
            "keep only New York's regular hours."
        )
    group = max(by_layout(parts), key=lambda group: sum(map(len, group)))
    samples = [part.activity(_SAMPLE_ROWS // len(group) + 100) for part in group]
    minutes, weights = (np.concatenate(arrays) for arrays in zip(*samples, strict=True))
    zone = "UTC" if group[0].in_utc else timezone
    named = _BY_ZONE.get((group[0].zone if group[0].in_utc else timezone) or "")
    for calendar in dict.fromkeys(filter(None, (named, *_BY_HOURS))):
        sessions = sessions_around(calendar, minutes.min(), minutes.max())
        for reading in [zone] if zone else [sessions.timezone, "UTC"]:
            instants = _converter(reading, minutes.min(), minutes.max())(minutes)
            fit = _fit(instants, weights, sessions)
            fits = fit[0] > 0.5 and _misfit(fit) is None
            if fits and calendar != named:
                # New York's extended hours are long, and parts of them can pass for a session
                # elsewhere. So any other exchange must hold nearly all the bars that traded.
                held = _inside(instants[weights > 0], sessions).mean()
                fits = (calendar == "XNYS" or held > 0.9) and _edges_agree(
                    instants, weights, sessions
                )
            if fits:
                evidence = "the zone and the hours" if calendar == named else "the hours"
                quality.decide(f"Calendar: {calendar}, from {evidence}", "--calendar", files=0)
                return calendar
    raise SofttapeError(
        f"The hours in {group[0].name} do not tell its exchange. Give --calendar, such as XNYS, "
        "XSHG, XHKG, XLON or 24/7."
    )


def _trades_all_night(part: Part) -> bool:
    """Tell whether most bars lie in stretches of trading that outlast any stock's extended day."""
    minutes = part.first_minutes()
    stretches = np.split(minutes, np.flatnonzero(np.diff(minutes) > _LONGEST_BREAK) + 1)
    return sum(len(s) for s in stretches if s[-1] - s[0] > _LONGEST_DAY) > len(minutes) / 2


def move_to_utc(
    parts: list[Part], sessions: Sessions, options: ReadOptions, quality: Quality
) -> None:
    """Put every part's minutes in UTC. An unclear part follows those with the same columns."""
    spans, timezone = np.array([part.span for part in parts]), options.timezone
    zones = list(dict.fromkeys([timezone] if timezone else [sessions.timezone, "UTC"]))
    converters = {zone: _converter(zone, spans.min(), spans.max()) for zone in {*zones, "UTC"}}
    for group in by_layout(parts):
        readings = ["UTC"] if group[0].in_utc else zones
        most = max(_SAMPLE_ROWS // len(group), 2000)
        evidence = [_weigh(p, most, [converters[z] for z in readings], sessions) for p in group]
        pooled = np.sum(evidence, axis=0)
        if group[0].in_utc and timezone:
            quality.decide(
                "Time zone: the times name their own, so --timezone is not used", files=0
            )
        if group[0].in_utc or timezone:
            for part in group:
                _require_breaks_fit(part, readings[0], converters[readings[0]], sessions)
            _check_fit(group[0], pooled[0], sessions, guessed=options.calendar is None)
        for part, own in zip(group, evidence, strict=True):
            if part.in_utc:
                continue
            zone = timezone or _choose(part, own, pooled, readings, sessions)
            if not timezone:
                quality.decide(f"Time zone: {zone}, from the hours of trading", "--timezone")
            part.move_to_utc(converters[zone])


def _converter(zone: str, first: int, last: int) -> ToUtc:
    """Return a function from minutes on the zone's clock, within a span, to minutes in UTC."""
    steps = np.arange(first // _STEP, last // _STEP + 1, dtype=np.int64) * _STEP
    instants = to_utc(pl.Series(steps * MINUTE_US).cast(pl.Datetime("us")), zone).cast(pl.Int64)
    offsets = (instants // MINUTE_US - pl.Series(steps)).forward_fill().fill_null(0)
    table = offsets.cast(pl.Int32).to_numpy()
    return lambda minutes: minutes + table[minutes // _STEP - first // _STEP]


def _inside(instants: np.ndarray, sessions: Sessions) -> np.ndarray:
    """Mark the instants that lie in a session, whether they are a bar's start or its end."""
    return (sessions.session_of(instants) >= 0) | (sessions.session_of(instants - 1) >= 0)


def _fit(instants: np.ndarray, weights: np.ndarray, sessions: Sessions) -> np.ndarray:
    """Return, for each of `_SHIFTS`, the share of activity that it puts in regular hours."""
    return _inside(instants + _SHIFTS[:, None], sessions) @ weights / max(weights.sum(), 1e-300)


def _misfit(fit: np.ndarray) -> float | None:
    """Return the shift in hours that fits clearly better than none, if there is one."""
    best = np.argmax(fit > fit.max() * (1 - _MARGIN / 4))
    return _SHIFTS[best] / 60 if fit[0] < fit.max() * (1 - _MARGIN) else None


def _weigh(part: Part, most: int, readings: list[ToUtc], sessions: Sessions) -> np.ndarray:
    """Score each reading of the times, which is a zone's converter, as (reading, shift).

    A row counts only if the readings differ on it. London's clock and UTC differ only in summer.
    """
    minutes, weights = part.activity(most)
    instants = np.array([reading(minutes) for reading in readings])
    differ = (instants != instants[0]).any(axis=0)
    rows = differ if differ.any() else ~differ
    fits = np.array([_fit(reading[rows], weights[rows], sessions) for reading in instants])
    if np.ptp(minutes) < 2 * 1440:
        # A file of a day or two may be cut short, and then fit better when it is moved. If its
        # trading sets in at the open, no shift may beat that reading.
        for fit, reading in zip(fits, instants, strict=True):
            if _opens_on_time(reading, weights, sessions):
                np.minimum(fit, fit[0], out=fit)
    distinct = part.first_minutes()
    for fit, reading in zip(fits, readings, strict=True):
        if shift := _shift_of_breaks(reading(distinct), sessions):
            fit[shift != _SHIFTS] = 0
    if not differ.any():
        fits[1:] = 0  # Readings that agree on every row do not compete.
    return fits * rows.mean() * len(part)


def _shift_of_breaks(instants: np.ndarray, sessions: Sessions) -> int:
    """Return the shift in minutes that would put the daily pause between two sessions, or 0.

    `instants` are distinct and in order. A future trades so nearly all day that a wrong zone
    leaves hardly a bar outside its sessions, and only the pause shows the mistake.
    """
    pauses = np.flatnonzero(np.diff(instants) > _SHORTEST_BREAK)
    if not len(pauses):
        return 0
    stops, resumes = (instants[rows] + _SHIFTS[:, None] for rows in (pauses, pauses + 1))
    opens, closes = sessions.edges[:, :1], sessions.edges[:, -1:]
    fitting = np.isin(resumes, opens + np.arange(2))  # (shift, pause), by start or end stamps
    if np.median(sessions.lengths) < 22 * 60:
        fitting &= np.isin(stops, closes - np.arange(11))
    elif sessions.timezone == "UTC" or len(np.unique(instants % 1440)) < 20 * 60:
        # 24/5 and 24/7 are no exchange's hours, and grains keep other hours than their exchange.
        return 0
    counts, days = fitting.sum(axis=1), len(np.unique(instants // 1440))
    best = 1 + counts[1:].argmax()
    return int(_SHIFTS[best]) if counts[best] >= max(1, (days - 2) / 3) else 0


def _require_breaks_fit(part: Part, zone: str, reading: ToUtc, sessions: Sessions) -> None:
    if shift := _shift_of_breaks(reading(part.first_minutes()), sessions):
        fault = (
            f"times in {part.name} put the daily pause in trading {abs(shift) / 60:g} hour(s) "
            f"{'before' if shift > 0 else 'after'} that of {sessions.calendar}."
        )
        raise SofttapeError(
            f"The {fault} Check --calendar. If the file's own zone is wrong, as when local times "
            "were written as epochs, write them without a zone."
            if part.in_utc
            else f"As {zone}, the {fault}{_zones_that_fit(part, sessions)} Give another "
            "--timezone, and check --calendar."
        )


def _zones_that_fit(part: Part, sessions: Sessions) -> str:
    """Return a sentence that names the usual zones in which the part's times fit, if any do."""
    readings = {zone: _converter(zone, *part.span) for zone in (*_USUAL_ZONES, sessions.timezone)}
    minutes, (sample, weights) = part.first_minutes(), part.activity(_SAMPLE_ROWS)
    fits = {zone: _fit(reading(sample), weights, sessions) for zone, reading in readings.items()}
    zones = [
        zone
        for zone, fit in fits.items()
        if fit[0] > 0.5
        and _misfit(fit) is None
        and not _shift_of_breaks(readings[zone](minutes), sessions)
    ]
    return f" They would fit as {' or as '.join(zones)}." if 0 < len(zones) <= 2 else ""


def _opens_on_time(instants: np.ndarray, weights: np.ndarray, sessions: Sessions) -> bool:
    opens = sessions.edges[:, :1]
    after, before = (np.isin(instants, opens + side * np.arange(1, 11)) for side in (1, -1))
    return bool(weights[after].sum() > 2.5 * weights[before].sum())


def _choose(
    part: Part, own: np.ndarray, pooled: np.ndarray, zones: list[str], sessions: Sessions
) -> str:
    for fits in (own, pooled):
        best, *rivals = np.argsort(-fits[:, 0])
        clear = fits[best, 0] > 0 and all(
            fits[r, 0] < fits[best, 0] * (1 - _MARGIN) for r in rivals
        )
        if clear and _misfit(fits[best]) is None:
            return zones[best]
    shift = _misfit(own[0])
    if own[:, 0].min() > 0 and shift is None:
        cause = f"they fit the hours of {sessions.calendar} both as {' and as '.join(zones)}"
    else:
        cause = f"they do not fit the sessions of {sessions.calendar} as {' or as '.join(zones)}"
        cause += f", but would if moved by {shift:+g} hours from {zones[0]}" if shift else ""
    raise SofttapeError(
        f"The times in {part.name} have no zone, and {cause}."
        f"{_zones_that_fit(part, sessions)} Give --timezone, and check --calendar."
    )


def _check_fit(part: Part, fit: np.ndarray, sessions: Sessions, *, guessed: bool) -> None:
    """Where a shift would fit better, refuse a guessed calendar, and warn of a given one."""
    if shift := _misfit(fit):
        misfit = (
            f"The bars in {part.name} would fit the hours of {sessions.calendar} better if moved "
            f"by {shift:+g} hours."
        )
        zone = "" if part.in_utc else ", and check --timezone"
        require(not guessed, f"{misfit} Give --calendar{zone}.")
        warn(f"{misfit} Check --calendar{zone}.")


def _edges_agree(instants: np.ndarray, weights: np.ndarray, sessions: Sessions) -> bool:
    """Tell whether trading fills the usual day, and falls away outside its hours."""
    lengths, counts = np.unique(sessions.lengths, return_counts=True)
    edges = sessions.edges[sessions.lengths == lengths[counts.argmax()]]
    session = np.searchsorted(edges[:, 0] - 60, instants, side="right") - 1
    since_open = instants - edges[session, 0] + 60  # from an hour before it
    near = (session >= 0) & (since_open < 1440)
    profile = np.bincount(since_open[near], weights[near], minlength=1500)
    for start, end in (edges[-1] - edges[-1, 0] + 60).reshape(2, 2):
        if end == start:
            continue
        traded = profile[start:end] > 0
        # Where nearly every minute trades, only an auction may leave the first or last ones empty.
        edge = 10 if traded.mean() > 0.9 else 30
        if not (
            profile[start + 1 : start + 25].sum() > 2 * profile[start - 24 : start].sum()
            and profile[end - 24 : end].sum() > 1.3 * profile[end + 1 : end + 25].sum()
            and traded[:edge].any()
            and traded[-edge:].any()
            and all(traded[minute : minute + 30].any() for minute in range(0, end - start - 29, 10))
        ):
            return False
    return True

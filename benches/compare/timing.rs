//! Takes samples so that a busy machine slows every contender alike.

use std::time::{Duration, Instant};

pub fn timed<T>(work: impl FnOnce() -> T) -> (Duration, T) {
    let started = Instant::now();
    let result = work();
    (started.elapsed(), result)
}

/// The sample that `percent` of the others do not exceed.
pub fn percentile<T: Ord + Copy>(samples: impl IntoIterator<Item = T>, percent: usize) -> T {
    let mut sorted: Vec<T> = samples.into_iter().collect();
    sorted.sort_unstable();
    sorted[(sorted.len() * percent / 100).min(sorted.len() - 1)]
}

pub fn median<T: Ord + Copy>(samples: impl IntoIterator<Item = T>) -> T {
    percentile(samples, 50)
}

/// Takes one sample of each subject in turn, `rounds` times, and returns each subject's median.
pub fn interleaved<S, T: Ord + Copy, const N: usize>(
    rounds: usize,
    subjects: &mut [S; N],
    mut sample: impl FnMut(&mut S) -> T,
) -> [T; N] {
    medians(rounds, |_| subjects.each_mut().map(&mut sample))
}

/// The median of each of the figures that a round gives. It is passed its number.
pub fn medians<T: Ord + Copy, const N: usize>(rounds: usize, round: impl FnMut(usize) -> [T; N]) -> [T; N] {
    let samples: Vec<[T; N]> = (0..rounds).map(round).collect();
    std::array::from_fn(|index| median(samples.iter().map(|round| round[index])))
}

use rand_mt::Mt;

/// The random numbers of R (3.6 and later) after `set.seed`.
#[derive(Debug, Clone)]
pub struct RStream(Mt);

/// What MT19937 would put out for a word of its state.
fn temper(mut word: u32) -> u32 {
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c_5680;
    word ^= (word << 15) & 0xefc6_0000;
    word ^ (word >> 18)
}

impl RStream {
    pub fn new(seed: u32) -> Self {
        let scramble = |x: &u32| Some(x.wrapping_mul(69069).wrapping_add(1));
        let mut state = std::iter::successors(Some(seed), scramble).skip(52);
        // `Mt` takes its state only in the form of past outputs.
        let outputs: [u32; 624] = std::array::from_fn(|_| state.next().map_or(0, temper));
        Self(Mt::from(outputs))
    }

    pub fn uniform(&mut self) -> f64 {
        f64::from(self.0.next_u32()) / 2f64.powi(32)
    }

    /// An integer below `bound`, by rejection from pieces of 16 bits.
    pub fn below(&mut self, bound: u32) -> u32 {
        let bits = u64::from(bound).next_power_of_two().trailing_zeros();
        loop {
            let pieces = (0..=bits / 16).map(|_| u64::from(self.0.next_u32() >> 16));
            let value = pieces.fold(0, |value, piece| value << 16 | piece) & ((1 << bits) - 1);
            if value < u64::from(bound) {
                return value as u32;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::RStream;

    #[test]
    fn seed_one_gives_the_first_uniforms_of_r() {
        let mut stream = RStream::new(1);
        for expected in [0.265_508_7, 0.372_123_9, 0.572_853_4] {
            assert!((stream.uniform() - expected).abs() < 1e-7);
        }
    }
}

//! A made-up click log in which who likes what matters more than who or what alone.

use std::io::{self, Write};

use rand::rngs::Xoshiro256PlusPlus as Random;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;

const USERS: u32 = 2000;
const ITEMS: u32 = 1000;
const TASTES: usize = 4;
const GENRES: [&str; 2 * TASTES] =
    ["action", "drama", "comedy", "horror", "family", "crime", "fantasy", "history"];
const DEVICES: [(&str, f32); 3] = [("phone", 0.2), ("desktop", 0.0), ("tv", -0.2)];

/// A user or an item.
struct Party {
    id: u64,
    bias: f32,
    taste: [f32; TASTES],
}

impl Party {
    fn new(random: &mut Random) -> Self {
        let (id, bias) = (random.random_range(0..1 << 48), random.random_range(-0.6..0.6));
        Self { id, bias, taste: std::array::from_fn(|_| random.random_range(-1.7..1.7)) }
    }

    /// Named after the strongest taste and its sign.
    fn genre(&self) -> &'static str {
        let strength = |genre: usize| self.taste[genre / 2] * [1.0, -1.0][genre % 2];
        let stronger = |a, b| if strength(b) > strength(a) { b } else { a };
        GENRES[(0..GENRES.len()).fold(0, stronger)]
    }
}

/// Writes `examples` impressions as CSV.
///
/// A click's log odds are a few biases, which a linear model can learn, plus the dot product of
/// the user's and the item's tastes, which only vectors can.
pub(crate) fn write(out: &mut impl Write, examples: u64) -> io::Result<()> {
    let mut random = Random::seed_from_u64(2014);
    let users: Vec<_> = (0..USERS).map(|_| Party::new(&mut random)).collect();
    let items: Vec<_> = (0..ITEMS).map(|_| Party::new(&mut random)).collect();
    let zipf =
        |count: u32, exponent| Zipf::new(f64::from(count), exponent).map_err(io::Error::other);
    let (activity, popularity) = (zipf(USERS, 0.5)?, zipf(ITEMS, 0.7)?);
    writeln!(out, "click,user,item,genre,device")?;
    for _ in 0..examples {
        let user = &users[random.sample(activity) as usize - 1];
        let item = &items[random.sample(popularity) as usize - 1];
        let (device, device_bias) = DEVICES[random.random_range(0..DEVICES.len())];
        let liking: f32 = user.taste.iter().zip(item.taste).map(|(a, b)| a * b).sum();
        let odds = (-1.2 + user.bias + item.bias + device_bias + liking).exp();
        let click = u8::from(random.random_bool((odds / (1.0 + odds)).into()));
        writeln!(out, "{click},u{:012x},i{:012x},{},{device}", user.id, item.id, item.genre())?;
    }
    out.flush()
}

//! Mutations. Most keep the input nearly valid, so that it passes the first checks.

use fastrand::Rng;
use serde_json::Value;
use thunkscope_engine::hlo::{BinaryOp, ElementType, UnaryOp};

const BOUNDARY_VALUES: [i128; 16] = [
    0,
    0,
    1,
    1,
    2,
    3,
    7,
    -1,
    64,
    65,
    65_536,
    1 << 31,
    1 << 32,
    1 << 46,
    i64::MAX as i128,
    u64::MAX as i128,
];
const FRAGMENTS: [&str; 16] = [
    "(", ")", "{", "}", "[", "]", ",", "\"", "\\", "#0", "é", "/*", "\n", "<=", "ROOT ", "\0",
];

fn mutate_number(number: i128, rng: &mut Rng) -> i128 {
    match rng.u8(..4) {
        0 => number + rng.i128(-4..=4),
        1 => rng.i128(0..=number.clamp(4, 1 << 64) * 2),
        _ => rng.choice(BOUNDARY_VALUES).unwrap(),
    }
}

/// Splits `text` into words and single separator characters.
fn tokenize(text: &str) -> Vec<&str> {
    let in_word = |c: char| c.is_alphanumeric() || "%.-#".contains(c);
    let mut tokens = Vec::new();
    let mut rest = text;
    while let Some(first) = rest.chars().next() {
        let length = if in_word(first) {
            rest.find(|c| !in_word(c)).unwrap_or(rest.len())
        } else {
            first.len_utf8()
        };
        tokens.push(&rest[..length]);
        rest = &rest[length..];
    }
    tokens
}

/// Another token of the same class: a number, a type or an opcode.
fn mutate_token(word: &str, rng: &mut Rng) -> Option<String> {
    let number = word
        .parse::<i64>()
        .ok()
        .map(|number| mutate_number(number.into(), rng).to_string());
    let ty = ElementType::from_name(word)
        .and(rng.choice(ElementType::ALL))
        .map(ToString::to_string);
    let unary = UnaryOp::from_name(word)
        .and(rng.choice(UnaryOp::ALL))
        .map(ToString::to_string);
    let binary = BinaryOp::from_name(word)
        .and(rng.choice(BinaryOp::ALL))
        .map(ToString::to_string);
    number.or(ty).or(unary).or(binary)
}

pub fn mutate_text(seed: &str, rng: &mut Rng) -> String {
    let rounds = rng.usize(1..=3).min(rng.usize(1..=3));
    (0..rounds).fold(seed.to_owned(), |text, _| mutate_text_once(&text, rng))
}

fn mutate_text_once(text: &str, rng: &mut Rng) -> String {
    let mut tokens = tokenize(text);
    if tokens.is_empty() {
        return String::new();
    }
    let (index, other) = (rng.usize(..tokens.len()), rng.usize(..tokens.len()));
    let change = tokens[index..]
        .iter()
        .enumerate()
        .find_map(|(after, word)| Some((index + after, mutate_token(word, rng)?)));
    let (word, new) = change.unwrap_or((index, String::new()));
    match rng.u8(..14) {
        0..3 => tokens[word] = &new,
        // A size or a type that changes everywhere at once leaves a valid program.
        3..8 => {
            let old = tokens[word];
            tokens
                .iter_mut()
                .filter(|token| **token == old)
                .for_each(|token| *token = &new);
        }
        8 => {
            let (old, new) = rng
                .choice([
                    ("{1,0}", "{0,1}"),
                    ("{2,1,0}", "{0,2,1}"),
                    ("{3,2,1,0}", "{1,3,0,2}"),
                ])
                .unwrap();
            return tokens[..index].concat()
                + &tokens[index..]
                    .concat()
                    .replacen(old, new, rng.usize(1..20));
        }
        9 => {
            let names: Vec<usize> = (index..tokens.len())
                .filter(|&index| tokens[index].starts_with('%'))
                .take(8)
                .collect();
            if let (Some(&from), Some(&to)) = (rng.choice(&names), rng.choice(&names)) {
                tokens[to] = tokens[from];
            }
        }
        10 => tokens[index] = tokens[other],
        11 => tokens.insert(index, rng.choice(FRAGMENTS).unwrap()),
        12 => drop(tokens.drain(index..tokens.len().min(index + (1 << rng.u32(..12))))),
        _ => {
            let mut lines: Vec<&str> = text.lines().collect();
            let index = rng.usize(..lines.len());
            let other = (index + rng.usize(1..4)) % lines.len();
            lines.swap(index, other);
            return lines.join("\n");
        }
    }
    tokens.concat()
}

pub fn mutate_json(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    match serde_json::from_slice(seed) {
        Ok(mut value) if rng.u8(..20) > 0 => {
            (0..rng.usize(1..=2)).for_each(|_| mutate_json_value(&mut value, rng));
            serde_json::to_vec(&value).unwrap()
        }
        _ => mutate_bytes(seed, rng),
    }
}

fn mutate_json_value(value: &mut Value, rng: &mut Rng) {
    match value {
        Value::Array(items) if !items.is_empty() => {
            let (index, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
            match rng.u8(..16) {
                0 => drop(items.remove(index)),
                1 => items.insert(index, items[other].clone()),
                2 => items.swap(index, other),
                3 => items[index] = items[other].clone(),
                _ => mutate_json_value(&mut items[index], rng),
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let index = rng.usize(..fields.len());
            mutate_json_value(fields.values_mut().nth(index).unwrap(), rng);
        }
        Value::Number(number) if number.is_f64() => {
            *value = rng.choice([0.0, -1.0, 1e-300, 1e300]).unwrap().into()
        }
        Value::Number(number) => {
            *value = (mutate_number(number.as_i128().unwrap_or(0), rng) as u64).into()
        }
        Value::String(string) => *string = mutate_text(string, rng),
        Value::Bool(flag) => *flag = !*flag,
        Value::Array(items) => items.push(rng.u8(..4).into()),
        _ => *value = rng.u8(..4).into(),
    }
}

pub fn mutate_bytes(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..rng.usize(1..=4) {
        if bytes.is_empty() {
            break;
        }
        let index = rng.usize(..bytes.len());
        let range = index..bytes.len().min(index + rng.usize(1..=10));
        match rng.u8(..12) {
            0..5 => bytes[index] ^= 1 << rng.u8(..8),
            5..7 => bytes[index] = rng.u8(..),
            7..9 => bytes[range].fill(if rng.bool() { 0xff } else { 0 }),
            9 => drop(bytes.drain(range)),
            10 => drop(bytes.splice(index..index, bytes[range].to_vec())),
            _ => bytes.truncate(index),
        }
    }
    bytes
}

//! Conversations of random words and images.

use fastrand::Rng;

use crate::error::{Error, Result};
use crate::run::api::Api;
use crate::run::args::RunArgs;
use crate::run::conversation::{Conversation, Input, Turn};
use crate::run::draw::Draw;
use crate::run::image::Noise;
use crate::run::words::Words;

pub(super) struct Random {
    api: Api,
    prompt_tokens: Draw,
    output_tokens: Draw,
    turns: Draw,
    prefix_tokens: u32,
    prefixes: u64,
    texts: u32,
    images: u32,
    image_size: (u32, u32),
}

impl Random {
    pub(super) fn new(args: &RunArgs, api: Api) -> Result<Self> {
        let or = |given: &Option<Draw>, usual| given.clone().unwrap_or(Draw::fixed(usual));
        let (prompt_tokens, shared) = (
            or(&args.prompt_tokens, 256),
            args.prefix_tokens.unwrap_or(0),
        );
        if f64::from(shared) > prompt_tokens.mean {
            return Err(Error::new(format!(
                "the prefix is part of the prompt: raise --prompt-tokens to {shared} or more"
            )));
        }
        Ok(Self {
            api,
            prompt_tokens,
            output_tokens: or(&args.output_tokens, 64),
            turns: or(&args.turns, 1),
            prefix_tokens: shared,
            prefixes: args.prefixes.into(),
            texts: args.embedding_inputs.unwrap_or(1),
            images: args.images.unwrap_or(0),
            image_size: args.image_size,
        })
    }

    pub(super) fn describe(&self) -> String {
        let mut text = format!("{} tokens in", self.prompt_tokens);
        text += &match self.api {
            Api::Embeddings => format!(" each of {} inputs", self.texts),
            _ => format!(", {} out", self.output_tokens),
        };
        let (shared, prefixes) = (self.prefix_tokens, self.prefixes);
        if shared > 0 {
            text += &format!(", the first {shared} from {prefixes} shared prefixes");
        }
        if let (images @ 1.., (width, height)) = (self.images, self.image_size) {
            text += &format!(", {images} images of {width}x{height}");
        }
        text
    }

    /// `random` decides its sizes, and with `salt` its text.
    pub(super) fn next(&self, random: &mut Rng, salt: u64) -> Conversation {
        let (width, height) = self.image_size;
        let mut bytes = 0;
        let turns = Vec::from_iter((0..self.turns.count(random)).map(|index| {
            let has_prefix = index == 0 && self.prefix_tokens > 0;
            let texts = Vec::from_iter((0..self.texts).map(|_| Words {
                tokens: self.prompt_tokens.count(random),
                blocks: Vec::from_iter(has_prefix.then(|| salt ^ random.u64(..self.prefixes))),
                block_tokens: self.prefix_tokens,
                seed: salt ^ random.u64(..),
            }));
            let images = Vec::from_iter((0..self.images).map(|_| Noise {
                width,
                height,
                seed: salt ^ random.u64(..),
            }));
            bytes += texts.iter().map(Words::bytes).sum::<usize>();
            bytes += images.len() * (width * height) as usize;
            Turn {
                input: Input::Random(texts, images),
                continues: true,
                api: self.api,
                limit: Some(self.output_tokens.count(random)),
                ..Turn::default()
            }
        }));
        Conversation::new(turns, bytes)
    }
}

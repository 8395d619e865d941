//! How the emulator and its users name a function.

use cxemu_fw::{Card, Function, Place, Role};
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// A function of a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId {
    card: u8,
    index: u8,
}

impl FunctionId {
    /// The function with this index in a card. Physical functions come first.
    pub const fn new(card: u8, index: u8) -> Self {
        Self { card, index }
    }

    /// The first function of a card.
    pub const fn card(card: u8) -> Self {
        Self::new(card, 0)
    }

    /// The card that has the function.
    pub const fn card_index(self) -> u8 {
        self.card
    }

    /// The function's place in its card.
    pub const fn index(self) -> u8 {
        self.index
    }

    /// The first `functions` of each of the first `cards`.
    #[inline]
    pub(crate) fn all(cards: u8, functions: u8) -> impl Iterator<Item = Self> {
        (0..cards).flat_map(move |card| (0..functions).map(move |index| Self::new(card, index)))
    }

    #[inline]
    #[expect(
        clippy::indexing_slicing,
        reason = "the scenario fixes the cards, functions and ports"
    )]
    pub(crate) fn select_card(self, cards: &mut [Card]) -> &mut Card {
        &mut cards[usize::from(self.card)]
    }

    #[inline]
    pub(crate) fn select(self, cards: &mut [Card]) -> &mut Function {
        self.select_card(cards).function(self.index)
    }
}

/// A function as a user names it. With neither a port nor a function, it is the card's first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Target {
    pub card: u8,
    /// The physical function of this port, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<u8>,
    /// This VF of the port, from 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vf: Option<u16>,
    /// The port's sub-function with this `sfnum`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sf: Option<u32>,
}

impl Target {
    /// The first function of a card.
    pub const fn card(card: u8) -> Self {
        Self { card, port: None, function: None, vf: None, sf: None }
    }

    /// The physical function of a port, from 1.
    pub const fn port(card: u8, port: u8) -> Self {
        Self { port: Some(port), ..Self::card(card) }
    }

    /// The index of the VF or sub-function that is named behind the function `found`, if any is.
    pub(crate) fn behind(self, card: &Card, found: u8) -> Result<u8> {
        let index = |place| card.roster.index(place);
        match (self.function, self.vf, self.sf) {
            (_, None, None) => Ok(found),
            (None, Some(vf), None) => {
                index(Place { port: found, role: Role::Vf(vf) }).ok_or(Error::NoSuchVf(vf))
            }
            (None, None, Some(sf)) => {
                card.sub_function(found, sf).and_then(index).ok_or(Error::NoSuchSf(sf))
            }
            _ => Err(Error::SeveralFunctions),
        }
    }
}

/// How many cards there are, and what each has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub cards: u8,
    pub ports: u8,
    pub functions: u8,
}

impl Shape {
    pub fn find(self, Target { card, port, function, .. }: Target) -> Result<FunctionId> {
        let Self { cards, ports, functions } = self;
        let index = match (port, function) {
            _ if card >= cards => return Err(Error::NoSuchCard { card, cards }),
            (Some(_), Some(_)) => return Err(Error::PortAndFunction),
            (Some(port), None) if (1..=ports).contains(&port) => port - 1,
            (Some(port), None) => return Err(Error::NoSuchPort { port, ports }),
            (None, Some(function)) if function >= functions => {
                return Err(Error::NoSuchFunction { function, functions });
            }
            (None, function) => function.unwrap_or(0),
        };
        Ok(FunctionId::new(card, index))
    }
}

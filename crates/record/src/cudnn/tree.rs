//! An entry's arguments, which nest by indentation: `dimA: type=int; val=[16,64,56,56];`.

use std::iter::Peekable;

const DEEPEST: usize = 16;

#[derive(Debug, Default)]
pub(super) struct Tree<'a> {
    pub(super) name: &'a str,
    rest: &'a str,
    pub(super) children: Vec<Tree<'a>>,
}

impl<'a> Tree<'a> {
    pub(super) fn parse(body: &'a str) -> Self {
        let lines =
            body.lines().map(|line| (line.len() - line.trim_start().len() + 1, line.trim()));
        Self { children: Self::deeper_than(0, &mut lines.peekable(), DEEPEST), ..Self::default() }
    }

    fn deeper_than(
        outer: usize,
        lines: &mut Peekable<impl Iterator<Item = (usize, &'a str)>>,
        levels: usize,
    ) -> Vec<Self> {
        let mut trees = Vec::new();
        while let Some((indent, line)) = lines.next_if(|line| line.0 > outer && levels > 0) {
            let (name, rest) = line.split_once(": ").unwrap_or((line, ""));
            trees.push(Self { name, rest, children: Self::deeper_than(indent, lines, levels - 1) });
        }
        trees
    }

    pub(super) fn children_named(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.children.iter().filter(move |child| child.name == name)
    }

    pub(super) fn child(&self, name: &str) -> Option<&Self> {
        self.children_named(name).next()
    }

    /// The first that is there.
    pub(super) fn either(&self, names: [&str; 2]) -> Option<&Self> {
        names.into_iter().find_map(|name| self.child(name))
    }

    /// At any depth.
    pub(super) fn find(&self, name: &str) -> Option<&Self> {
        self.child(name).or_else(|| self.children.iter().find_map(|child| child.find(name)))
    }

    /// Without the number that follows a constant's name.
    pub(super) fn value(&self) -> Option<&'a str> {
        self.rest.split_once("val=")?.1.split([' ', ';']).next()
    }

    pub(super) fn word(&self, name: &str) -> Option<&'a str> {
        self.child(name)?.value()
    }

    pub(super) fn number(&self, name: &str) -> Option<u64> {
        self.word(name)?.parse().ok()
    }

    /// None for an empty list too, which is how a tensor that was left out is logged.
    pub(super) fn list(&self, name: &str) -> Option<Vec<u64>> {
        self.word(name)?.trim_matches(['[', ']']).split(',').map(|it| it.parse().ok()).collect()
    }

    /// As in `MATMUL`, for a node of a graph.
    pub(super) fn operation(&self) -> &'a str {
        let kind = self.rest.trim_start_matches("type=CUDNN_BACKEND_OPERATION_");
        kind.trim_end_matches(':').trim_end_matches("_DESCRIPTOR")
    }

    /// Of a tensor.
    pub(super) fn data_type(&self) -> Option<&'a str> {
        self.either(["type", "dataType"])?.value()
    }
}

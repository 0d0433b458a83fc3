//! A convolution in two or three dimensions. Shapes are written channels first, whatever the layout.

use super::{
    data_type::DataType::{self, Bf16, F16, F32, F64, Tf32},
    data_type::Values,
    engine::EngineChoice,
    keys::{Fields, Keys, elements, ensure_addressable, join},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject, seconds_for},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Conv {
    pub batch: u64,
    pub channels: u64,
    pub filters: u64,
    pub groups: u64,
    /// Height and width, or depth, height and width.
    pub axes: Vec<Axis>,
    pub data: DataType,
    pub layout: Layout,
    pub pass: ConvPass,
    pub values: Values,
    pub engine: EngineChoice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Axis {
    pub input: u64,
    pub filter: u64,
    pub pad: u64,
    pub stride: u64,
    pub dilation: u64,
}

crate::words! {
    pub enum Layout { Nchw, Nhwc }
}

crate::words! {
    pub enum ConvPass {
        Fwd,
        /// The gradient of the input.
        Dgrad,
        /// The gradient of the weights.
        Wgrad,
    }
}

impl Layout {
    /// The strides of a dense tensor whose `shape` is written channels first.
    pub fn strides(self, shape: &[u64]) -> Vec<u64> {
        let mut innermost_first: Vec<_> = (0..shape.len()).rev().collect();
        if self == Self::Nhwc {
            innermost_first[..shape.len() - 1].rotate_right(1);
        }
        let (mut strides, mut stride) = (vec![0; shape.len()], 1);
        for axis in innermost_first {
            strides[axis] = stride;
            stride *= shape[axis];
        }
        strides
    }
}

impl Axis {
    /// How many inputs the filter spans.
    pub(crate) fn reach(&self) -> u64 {
        (self.filter - 1) * self.dilation + 1
    }

    /// 0 when the filter does not fit.
    pub(crate) fn output(&self) -> u64 {
        let room = (self.input + 2 * self.pad).checked_sub(self.reach());
        room.map_or(0, |room| room / self.stride + 1)
    }
}

impl Conv {
    pub fn x_shape(&self) -> Vec<u64> {
        [vec![self.batch, self.channels], self.per_axis(|axis| axis.input)].concat()
    }

    pub fn w_shape(&self) -> Vec<u64> {
        [vec![self.filters, self.channels / self.groups], self.per_axis(|axis| axis.filter)]
            .concat()
    }

    pub fn y_shape(&self) -> Vec<u64> {
        [vec![self.batch, self.filters], self.per_axis(Axis::output)].concat()
    }

    pub fn per_axis(&self, field: impl Fn(&Axis) -> u64) -> Vec<u64> {
        self.axes.iter().map(field).collect()
    }

    fn ensure_possible(&self, channels_per_group: u64) -> Result<(), String> {
        let Self { channels, filters, groups, .. } = *self;
        if channels_per_group * groups != channels {
            return Err(format!(
                "x has {channels} channels, but w takes {channels_per_group} with groups={groups}"
            ));
        }
        if filters % groups != 0 {
            return Err(format!("w's {filters} filters do not divide into {groups} groups"));
        }
        if let Some(axis) = self.axes.iter().find(|axis| axis.output() == 0) {
            let (reach, input, pad) = (axis.reach(), axis.input, axis.pad);
            return Err(format!(
                "a filter that spans {reach} does not fit {input} inputs with pad={pad}"
            ));
        }
        [self.x_shape(), self.w_shape(), self.y_shape()]
            .iter()
            .try_for_each(|shape| ensure_addressable(shape))
    }
}

impl Kind for Conv {
    const NAME: &'static str = "conv";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        let (x, w) = (keys.sizes("x", None, 1)?, keys.sizes("w", None, 1)?);
        if !matches!(x.len(), 4 | 5) || w.len() != x.len() {
            return Err(
                "x and w need four sizes each (NxCxHxW, KxCxRxS), or five each in 3-D".into()
            );
        }
        let data = keys.word_among("type", None, &[F64, F32, Tf32, F16, Bf16])?;
        let rank = x.len() - 2;
        let mut per_axis = |key, least| match keys.sizes(key, Some(least), least)? {
            one if one.len() == 1 => Ok(one.repeat(rank)),
            each if each.len() == rank => Ok(each),
            _ => Err(format!("{key} needs one number, or one for each of the {rank} axes")),
        };
        let (pad, stride) = (per_axis("pad", 0)?, per_axis("stride", 1)?);
        let dilation = per_axis("dilation", 1)?;
        let axis = |at: usize| Axis {
            input: x[at + 2],
            filter: w[at + 2],
            pad: pad[at],
            stride: stride[at],
            dilation: dilation[at],
        };
        let conv = Self {
            batch: x[0],
            channels: x[1],
            filters: w[0],
            groups: keys.size("groups", Some(1))?,
            axes: (0..rank).map(axis).collect(),
            data,
            layout: keys.word("layout", Some(Layout::Nchw))?,
            pass: keys.word("pass", Some(ConvPass::Fwd))?,
            values: keys.word("values", Some(Values::Normal))?,
            engine: keys.engine()?,
        };
        conv.ensure_possible(w[1]).map(|()| conv)
    }

    fn write(&self, fields: &mut Fields) {
        let spelled = |field: fn(&Axis) -> u64| {
            let values = self.per_axis(field);
            let alike = values.iter().all(|&value| value == values[0]);
            join(if alike { &values[..1] } else { &values }, "x")
        };
        fields
            .required("x", join(&self.x_shape(), "x"))
            .required("w", join(&self.w_shape(), "x"))
            .required("type", self.data)
            .optional("pad", &*spelled(|axis| axis.pad), "0")
            .optional("stride", &*spelled(|axis| axis.stride), "1")
            .optional("dilation", &*spelled(|axis| axis.dilation), "1")
            .optional("groups", self.groups, 1)
            .optional("layout", self.layout, Layout::Nchw)
            .optional("pass", self.pass, ConvPass::Fwd)
            .optional("values", self.values, Values::Normal)
            .optional("engine", &self.engine, &EngineChoice::First)
            .derived("axes", self.axes.len())
            .derived("elements", elements(&self.x_shape()).max(elements(&self.y_shape())));
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(Library::Cudnn),
            gpus: Gpus::One,
            coverage: Coverage::Required,
            subject: Subject::GpuWork,
            pace: Pace::Gpu,
            longest_seconds: seconds_for(&[&self.y_shape(), &self.w_shape()[1..]].concat()),
        }
    }
}

# The public names, for type checkers and for `__init__.py`, which reads each `import X as X` from here.

from pathlib import Path

from pgknn.choices import Blanks as Blanks
from pgknn.choices import ClassificationScoring as ClassificationScoring
from pgknn.choices import IndexStatus as IndexStatus
from pgknn.choices import JobStatus as JobStatus
from pgknn.choices import RegressionScoring as RegressionScoring
from pgknn.choices import ScoringName as ScoringName
from pgknn.choices import Selection as Selection
from pgknn.client.database import Database as Database
from pgknn.client.database import connect as connect
from pgknn.client.dataset import Dataset as Dataset
from pgknn.client.job import Job as Job
from pgknn.client.options import ClassWeight as ClassWeight
from pgknn.client.options import ColumnOrValues as ColumnOrValues
from pgknn.client.options import Columns as Columns
from pgknn.client.options import ConfigureOptions as ConfigureOptions
from pgknn.client.options import FeatureWeights as FeatureWeights
from pgknn.client.options import Id as Id
from pgknn.client.options import Ids as Ids
from pgknn.client.options import Options as Options
from pgknn.client.options import PlotOptions as PlotOptions
from pgknn.client.options import Rows as Rows
from pgknn.client.options import SettingGrid as SettingGrid
from pgknn.client.options import SettingOptions as SettingOptions
from pgknn.client.options import Where as Where
from pgknn.engine.calls.sql_sources import Query as Query
from pgknn.engine.managing.admin import Migration as Migration
from pgknn.engine.managing.admin import migrate as migrate
from pgknn.engine.managing.admin import migration_sql as migration_sql
from pgknn.engine.managing.admin import redact_url as redact_url
from pgknn.errors import DataWarning as DataWarning
from pgknn.errors import Error as Error
from pgknn.errors import InputError as InputError
from pgknn.errors import JobError as JobError
from pgknn.errors import NotFoundError as NotFoundError
from pgknn.errors import RightsError as RightsError
from pgknn.errors import ServerError as ServerError
from pgknn.features.schema import PredictionTask as PredictionTask
from pgknn.features.schema import Task as Task
from pgknn.features.settings import Algorithm as Algorithm
from pgknn.features.settings import MetricName as MetricName
from pgknn.features.settings import Scaling as Scaling
from pgknn.features.settings import Settings as Settings
from pgknn.features.settings import Ties as Ties
from pgknn.features.settings import Weighting as Weighting
from pgknn.report.neighborhood import NeighborRow as NeighborRow
from pgknn.report.reasons import AnswerWithout as AnswerWithout
from pgknn.results.audit import AuditResult as AuditResult
from pgknn.results.backtest import Backtest as Backtest
from pgknn.results.description import Description as Description
from pgknn.results.embedding import EmbedResult as EmbedResult
from pgknn.results.evaluation import Evaluation as Evaluation
from pgknn.results.explanation import Explanation as Explanation
from pgknn.results.feature_curves import FeatureCurves as FeatureCurves
from pgknn.results.index import IndexResult as IndexResult
from pgknn.results.learning import LearnResult as LearnResult
from pgknn.results.neighbors import Neighbors as Neighbors
from pgknn.results.predict_into import PredictIntoResult as PredictIntoResult
from pgknn.results.tuning import TuneResult as TuneResult
from pgknn.tuning.trials import Trial as Trial

PENGUINS_CSV: Path

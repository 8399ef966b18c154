"""Objects from real libraries, each built around one number, for tests of fingerprints.

Run as a script, it prints the fingerprint of each kind around the number 1.
"""

import importlib
import importlib.util
import json
import sys
import warnings
from pathlib import Path

from peterlite._workspace.fingerprint import try_fingerprint

KINDS = {}


def kind(*modules):
    """Register a builder. It is given the number, and then these modules."""

    def add(build):
        if all(importlib.util.find_spec(name.partition(".")[0]) for name in modules):
            KINDS[build.__name__] = lambda v: build(v, *map(importlib.import_module, modules))
        return build

    return add


def samples(v):
    return [[0.0], [1.0], [2.0], [3.0], [4.0], [5.0]], [0.0, 1.0, 4.0, 9.0, 16.0, 25.0 + v]


def csv(v):
    Path("rows.csv").write_text(f"k,n\na,0\nb,{v}\n")
    return "rows.csv"


@kind("shapely")
def polygon(v, shapely):
    return shapely.box(0, 0, v, v)


@kind("pyproj")
def reference_system(v, pyproj):
    return pyproj.CRS.from_epsg(32600 + v)


@kind("geopandas", "shapely")
def geometries(v, geopandas, shapely):
    return geopandas.GeoDataFrame({"a": [0]}, geometry=[shapely.Point(0, v)], crs=3857)


@kind("geopandas", "shapely")
def projected_geometries(v, geopandas, shapely):
    return geopandas.GeoSeries([shapely.Point(0, 0)], crs=32600 + v)


@kind("sklearn.tree")
def decision_tree(v, tree):
    return tree.DecisionTreeRegressor(random_state=0).fit(*samples(v))


@kind("sklearn.ensemble")
def forest(v, ensemble):
    return ensemble.RandomForestRegressor(3, random_state=0, bootstrap=False).fit(*samples(v))


@kind("sklearn.ensemble")
def boosting(v, ensemble):
    return ensemble.HistGradientBoostingRegressor(max_iter=2, random_state=0).fit(*samples(v))


@kind("sklearn.neighbors")
def neighbours(v, neighbors):
    return neighbors.KNeighborsRegressor(1, algorithm="kd_tree").fit(*samples(v))


@kind("sklearn.model_selection", "sklearn.linear_model")
def grid_search(v, selection, linear):
    return selection.GridSearchCV(linear.Ridge(), {"alpha": [1, 2]}, cv=2).fit(*samples(v))


@kind("sklearn.pipeline", "sklearn.preprocessing", "sklearn.svm")
def pipeline(v, pipelines, preprocessing, svm):
    return pipelines.make_pipeline(preprocessing.StandardScaler(), svm.SVR(C=99)).fit(*samples(v))


@kind("sklearn.feature_extraction.text")
def vectorizer(v, text):
    return text.TfidfVectorizer().fit(["one two", f"word{v}"])


@kind("scipy.interpolate")
def spline(v, interpolate):
    return interpolate.UnivariateSpline(range(6), samples(v)[1], s=0)


@kind("scipy.interpolate")
def cubic_spline(v, interpolate):
    return interpolate.CubicSpline(range(6), samples(v)[1])


@kind("scipy.stats")
def distribution(v, stats):
    return stats.norm(v)


@kind("scipy.spatial")
def point_tree(v, spatial):
    return spatial.KDTree([[n, v] for n in range(40)])


@kind("scipy.spatial.transform")
def rotation(v, transform):
    return transform.Rotation.from_euler("z", v)


@kind("scipy.sparse")
def sparse_matrix(v, sparse):
    return sparse.csr_array([[0, v]])


@kind("statsmodels.formula.api", "pandas")
def regression(v, formula, pandas):
    return formula.ols("y ~ x", pandas.DataFrame({"x": range(6), "y": samples(v)[1]})).fit()


@kind("numpy")
def random_generator(v, numpy):
    return numpy.random.default_rng(v)


@kind("numpy")
def polynomial(v, numpy):
    return numpy.polynomial.Polynomial([0, v])


@kind("numpy")
def saved_arrays(v, numpy):
    numpy.savez("arrays.npz", a=[v])
    return numpy.load("arrays.npz")


@kind("pandas")
def table_labels(v, pandas):
    table = pandas.DataFrame({"a": [0]})
    table.attrs["unit"] = v
    return table


@kind("pandas")
def rolling_window(v, pandas):
    return pandas.Series([0, 1, 2]).rolling(v)


@kind("pandas")
def date_offset(v, pandas):
    return pandas.offsets.MonthEnd(v)


@kind("pyarrow")
def arrow_scalar(v, pyarrow):
    return pyarrow.scalar(v)


@kind("pyarrow")
def arrow_table(v, pyarrow):
    when = pyarrow.array([0, v], pyarrow.timestamp("ns"))
    return pyarrow.table({"s": ["a", None], "n": [1.5, None], "t": when, "l": [[0], []]})


@kind("pyarrow")
def arrow_schema(v, pyarrow):
    return pyarrow.schema({f"a{v}": pyarrow.int8()})


@kind("pyarrow.dataset")
def arrow_dataset(v, dataset):
    return dataset.dataset(csv(v), format="csv")


@kind("polars")
def polars_expression(v, polars):
    return polars.col("a") + v


@kind("polars")
def polars_scan(v, polars):
    return polars.scan_csv(csv(v)).group_by("k").sum()


@kind("polars")
def polars_sorted(v, polars):
    return polars.LazyFrame({"a": [0, 1]}).sort("a", descending=v == 1)


@kind("duckdb")
def duckdb_relation(v, duckdb):
    return duckdb.sql(f"SELECT k, sum(n) FROM '{csv(v)}' GROUP BY k")


@kind("dask.dataframe")
def dask_table(v, dataframe):
    return dataframe.read_csv(csv(v))


@kind("dask.array")
def dask_array(v, array):
    return array.ones((4, 2), chunks=2) * v


@kind("xarray", "netCDF4")
def netcdf_file(v, xarray, _):
    path = Path(f"rain{len(list(Path().glob('*.nc')))}.nc")  # an open one cannot be replaced
    xarray.Dataset({"rain": ("day", [0.0, v])}).to_netcdf(path)
    return xarray.open_dataset(path)


@kind("xarray")
def labelled_array(v, xarray):
    return xarray.DataArray([0, 0], coords={"day": [0, v]})


@kind("h5py", "io")
def hdf5_file(v, h5py, io):
    file = h5py.File(io.BytesIO(), "w")
    file["group/values"] = [0, v]
    return file


@kind("networkx")
def graph(v, networkx):
    return networkx.Graph([("a", "b", {"weight": v})])


@kind("PIL.Image")
def palette_image(v, image):
    picture = image.new("P", (2, 2))
    picture.putpalette([v, 0, 0])
    return picture


@kind("matplotlib.figure")
def figure(v, figures):
    axes = figures.Figure().subplots()
    axes.bar(["a", "b"], [1, v])
    return axes


@kind("pydantic")
def pydantic_model(v, pydantic):
    return pydantic.create_model("Order", count=(int, 0), tags=(set, {"a", "b", "c"}))(count=v)


@kind("sortedcontainers")
def sorted_list(v, containers):
    return containers.SortedList([0, v])


@kind("dateutil.relativedelta")
def relative_date(v, module):
    return module.relativedelta(months=v)


@kind("random")
def random_state(v, random):
    return random.Random(v)


@kind("queue")
def waiting_line(v, queue):
    waiting = queue.Queue()
    waiting.put(v)
    return waiting


@kind("configparser")
def configuration(v, configparser):
    parser = configparser.ConfigParser()
    parser.read_string(f"[a]\nb = {v}")
    return parser


@kind("array")
def typed_array(v, array):
    return array.array("d", [v])


@kind("types")
def read_only_mapping(v, types):
    return types.MappingProxyType({frozenset("abc"): v})


@kind()
def closure(v):
    return lambda x: x * v


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    json.dump({name: try_fingerprint(build(1))[0] for name, build in KINDS.items()}, sys.stdout)

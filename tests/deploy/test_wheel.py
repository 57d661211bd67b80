import zipfile

from tests.support.components import ROOT


def test_the_wheel_has_the_files_of_the_report(wheel):
    static = {str(each.relative_to(ROOT)) for each in ROOT.glob("raylog_otel/report/static/*")}
    with zipfile.ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if "/static/" in name} == static != set()

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from pace_envs.offload import Workload, load_workload, observation_parts, task_records

MO = "MEC-Offload-MO-v0"
TIMES, SIZES = [0, 1.5, 1.5, 62], [1200, 0, 2500.25, 40]


def read(tmp_path, content, **options):
    path = tmp_path / "workload.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_workload(path, **options)


def dated(*times, separator=","):
    return f"time{separator}size\n" + "".join(f"{t}{separator}{s}\n" for t, s in zip(times, SIZES, strict=True))


@pytest.mark.parametrize(
    "content",
    [
        "time,size\n10,1200\n11.5,0\n11.5,2500.25\n72,40\n",
        "\ufefftime,size\r\n10,1200\r\n11.5,0\r\n11.5,2500.25\r\n72,40\r\n",
        "Time;SIZE\n10;1200\n11.5;0\n11.5;2500.25\n72;40",
        "time;size\n10;1.200\n11,5;0\n11,5;2.500,25\n72;40\n",
        "time;size\n10;1 200\n11,5;0\n11,5;2\u00a0500,25\n72;40\n",
        'time,size\n10,"1,200"\n11.5,0\n11.5,"2,500.25"\n72,4E+1\n',
        "size\ttime\tnote\n1200\t10\ta, b\n0\t11.5\t\n2500.25\t11.5\t\n40\t72\t\n",
        "Requests, by time and size\n,\n\n time , size \n10, 1200\n\n,\n11.5, 0\n11.5, 2500.25\n72, 40\n,\n",
        "sep=;\ntime;size;\n10;1200;\n11.5;0;\n11.5;2500.25;\n72;40;\n",
        "time,size\n72,40\n11.5,0\n10,1200\n11.5,2500.25\n",
        "Anfragen für März\ntime,size\n10,1200\n11.5,0\n11.5,2500.25\n72,40\n".encode("cp1252"),
        dated("2024-01-31 23:59:00", "2024-01-31T23:59:01.5", "2024-01-31 23:59:01.500", "2024-02-01 00:00:02"),
        dated("2024-01-31T23:59:00Z", "2024-02-01T00:59:01.5+01:00", "2024-01-31T23:59:01.5Z", "2024-02-01T00:00:02Z"),
        dated("31.01.2024 23:59:00", "31.01.2024 23:59:01.5", "31.01.2024 23:59:01.5", "01.02.2024 00:00:02"),
        dated("1/31/2024 11:59:00 PM", "1/31/2024 11:59:01.5 PM", "1/31/2024 11:59:01.5 PM", "2/1/2024 12:00:02 AM"),
        dated("01.02.2024 23:59:00", "01.02.2024 23:59:01.5", "01.02.2024 23:59:01.5", "02.02.2024 00:00:02"),
        dated("1/2/24 9:00:00", "1/2/24 9:00:01.5", "1/2/24 9:00:01.5", "1/2/24 9:01:02"),
        dated("2024/01/02 09:00:00", "2024/01/02 09:00:01.5", "2024/01/02 09:00:01.5", "2024/01/02 09:01:02"),
    ],
)
def test_files_as_people_save_them_give_the_clean_result(tmp_path, content):
    workload = read(tmp_path, content)
    assert (workload.time.tolist(), workload.size.tolist()) == (TIMES, SIZES)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("time,size\n1,5\n\n2,\n", "line 4: size is missing"),
        ("time,size\n1,5\n2\n", "line 3: size is missing"),
        ("time,size,note\n1,5,\n,,lost\n", "line 3: time is missing"),
        ("Title\ntime,size\n1,5\n2,-3\n", "line 4: size '-3' is negative"),
        ("time,size\n1,5\n2,big\n", "line 3: size 'big' is not a number"),
        ("time,size\n1,5\n2,nan\n", "line 3: size 'nan' is not a number"),
        ("time,size\n1,5\n2,1e999\n", "line 3: size '1e999' is not a number"),
        ("time,size\nsoon,5\n2,1\n", "line 2: time 'soon' is not a number"),
        ("time,size\n2024-01-01 10:00,5\nlater,1\n", "line 3: time 'later' is neither"),
        ("time,size\n15:46.7,5\n15:51.0,1\n", "line 2: time '15:46.7' is neither"),
        ("time,size\n01/02/2024 23:59,5\n02/02/2024 00:01,1\n", "line 3: .* day or the month first"),
        ("time;size\n1;1.200\n2;300\n", "line 2: size '1.200' could be a decimal"),
        ("time,size\n45355.76095,5\n45355.76099,1\n", "line 2: .* spreadsheet's day number"),
        ("time,size\n1,5,5\n", "line 2: it has more cells"),
        ("time,size\n1,5,5,5\n", "not a regular table"),
        ("time,size\n1,0\n2,0\n", "every task has zero size"),
        ("time,size,user\n1,5,a\n2,5,\n", "line 3: user is missing"),
        ("when,size\n1,5\n", "no column 'time'.*workload_columns"),
        ("time,size,Size\n1,5,6\n", "more than one column named 'size'"),
        ("time,size\n", "has 0 tasks"),
        ("", "no column 'time'"),
    ],
)
def test_a_bad_file_gets_an_error_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, content)


def test_columns_can_be_mapped_and_users_are_any_labels(tmp_path):
    workload = read(
        tmp_path, "AT,Bits,Who\n2,5,NA\n1,6,007\n3,7,7\n4,8,na\n", columns={"time": "at", "size": "bits", "user": "who"}
    )
    assert (workload.user_labels, workload.user.tolist()) == (("007", "na", "7"), [0, 1, 2, 1])
    env = gym.make(MO, workload=workload)
    env.reset(seed=0)
    assert [env.step(0)[3] for _ in range(4)] == [False, False, False, True]
    assert task_records(env).user.tolist() == [0, 1, 2, 1]


def test_a_data_frame_may_hold_timestamps_and_names_its_bad_rows():
    frame = pd.DataFrame({"Time": pd.Timestamp("2024-01-01") + pd.to_timedelta(TIMES, unit="s"), "size": SIZES})
    assert load_workload(frame).time.tolist() == TIMES
    with pytest.raises(ValueError, match="row 2: size is missing"):
        load_workload(frame.assign(size=[1, 2, np.nan, 4]))


def test_load_scales_sizes_and_cycles_by_one_factor_and_leaves_times():
    frame = pd.DataFrame({"time": [0, 1, 4], "size": [10, 0, 20], "cycles": [1, 2, 3]})
    env = gym.make(MO, workload=frame, load=0.5, edges=[60], cloud_freq=40)
    assert observation_parts(env.reset(seed=0)[0]).load == pytest.approx(0.5)
    for _ in range(3):
        env.step(0)
    # Half of 100 Hz, at one task per 2 s, is 100 cycles a task.
    tasks = task_records(env)
    assert np.stack([tasks.arrival, tasks.bits, tasks.cycles]).tolist() == [[0, 1, 4], [500, 0, 1000], [50, 100, 150]]
    with pytest.raises(ValueError, match="spans no time"):
        gym.make(MO, workload=frame.assign(time=7), load=0.5)


def test_an_episode_is_consecutive_tasks_from_any_possible_start():
    frame = pd.DataFrame({"time": np.arange(5.0), "size": np.arange(1.0, 6)})
    envs = gym.make_vec(MO, 40, workload=frame, num_tasks=3)
    envs.reset(seed=0)
    for _ in range(3):
        seen, *_ = envs.step(np.zeros(40, dtype=int))
    assert envs.observation_space.contains(seen)
    assert {tuple(task_records(envs, index).cycles / 1000) for index in range(40)} == {(1, 2, 3), (2, 3, 4), (3, 4, 5)}


@pytest.mark.parametrize(
    "columns",
    [{"time": [5, 6]}, {"time": [0, 1, 2]}, {"size": [1, np.nan]}, {"user": [0, 1001], "user_labels": ("a", "b")}],
)
def test_a_workload_made_by_hand_is_checked(columns):
    with pytest.raises(ValueError, match="Use load_workload"):
        Workload(**{"time": [0, 1], "size": [1, 1], **columns})

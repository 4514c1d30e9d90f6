import sys

from pace_algos.zoo import main
from pace_envs.extras import MissingExtraError

if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except MissingExtraError as error:
        sys.exit(str(error))
